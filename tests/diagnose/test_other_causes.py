import pytest

from cloudpulse.diagnose.checks.health import Machine
from cloudpulse.diagnose.checks.progress import slowdown_check
from cloudpulse.diagnose.ranks.level import Level
from cloudpulse.diagnose.verdict import explain, judge
from cloudpulse.model.episode import Episode, Kind
from cloudpulse.model.records import JobFacts, Limits, Records
from tests.diagnose.changes import change, findings, first_cause, profile, stretch
from tests.simulated import HEALTHY, QUOTA

CALM = {
    **HEALTHY,
    **dict.fromkeys(("main_in_lock_pct", "main_in_poll_pct", "main_in_write_pct", "main_wakeups_per_s"), 0),
    **dict.fromkeys(("worker_processes", "worker_cpu_cores", "worker_wait_cores", "job_threads_blocked"), 0),
    **dict.fromkeys(("job_major_faults_per_s", "cgroup_refaults_per_s", "pressure_memory_pct"), 0),
    **dict.fromkeys(("net_in_mb_per_s", "net_out_mb_per_s", "net_retransmit_pct", "job_read_mb_per_s"), 0),
    "mem_available_mb": 20_000,
    "cpu_clock_mhz": 3000,
}
ASLEEP = {**CALM, "main_cpu_cores": 0.125, "job_cpu_cores": 0.125, "job_cpus_idle_cores": 1.875}
BLOCKED = {**ASLEEP, "main_in_io_pct": 87, "job_threads_blocked": 0.87, "job_read_mb_per_s": 3}
LOADER = {**ASLEEP, "worker_processes": 2, "main_in_poll_pct": 87, "main_wakeups_per_s": 3}
POOL = {**CALM, "sibling_cpu_cores": 1.0, "job_cpu_cores": 2.0, "job_cpus_idle_cores": 0, "cpu_busy_pct": 100}
PINNED = {
    **POOL,
    **dict.fromkeys(("main_cpu_cores", "main_wait_cores", "sibling_cpu_cores"), 0.5),
    **dict.fromkeys(("job_cpu_cores", "job_wait_cores", "job_cpus_allowed"), 1.0),
}
THRASHING = {
    **BLOCKED,
    "main_cpu_cores": 0.7,
    "main_in_io_pct": 30,
    "job_major_faults_per_s": 1400,
    "cgroup_refaults_per_s": 90_000,
    "cgroup_mem_limit_mb": 200,
    "cgroup_mem_used_mb": 199,
    "pressure_memory_pct": 26,
}
FAULTS = {
    "gil": (
        "lock_contention",
        {**ASLEEP, "sibling_cpu_cores": 0.9, "main_wakeups_per_s": 200, "main_in_lock_pct": 86},
    ),
    "full pipe": ("lock_contention", {**ASLEEP, "main_in_write_pct": 87}),
    "loader": ("input_starvation", LOADER),
    "loader beside a harmless neighbour": ("input_starvation", {**LOADER, "others_cpu_cores": 1.0}),
    "disk": ("disk_throttling", BLOCKED),
    "disk under the workers": ("disk_throttling", {**LOADER, "job_threads_blocked": 1.8}),
    "thrashing": ("memory_pressure", THRASHING),
    "full shm": ("memory_pressure", {**LOADER, "shm_used_pct": 100}),
    "lost packets": ("network", {**LOADER, "net_retransmit_pct": 9, "net_in_mb_per_s": 4}),
    "clock": ("cpu_frequency", {**CALM, "cpu_clock_mhz": 400}),
    "heavier step": ("job_code", CALM),
    "clock of an idle cpu": ("input_starvation", {**LOADER, "cpu_clock_mhz": 800}),
}


@pytest.mark.parametrize(("cause", "during"), FAULTS.values(), ids=FAULTS)
def test_the_cause_comes_before_its_effects(cause, during):
    first, *rest = judge(change(CALM, during)).causes
    assert (first.id, first.confidence) == (cause, "high")
    assert {other.confidence for other in rest} <= {"low"}


def test_spinning_threads_on_one_core_blame_the_pinning_and_offer_thread_settings():
    records = [Limits(30, cpus_allowed="1", cpus_online="0-1"), JobFacts(0, 41, "train.py")]
    cause = first_cause(POOL, PINNED, rates=(36, 3.8), records=records)
    assert (cause.id, cause.confidence) == ("cpu_affinity", "high")
    assert "OMP_NUM_THREADS=1" in cause.fix.text
    assert cause.fix.command == "taskset -a -cp 0-1 41"
    with_workers = first_cause(POOL, {**PINNED, "worker_processes": 2}, rates=(36, 3.8), records=records)
    assert with_workers.fix.command == "for pid in 41 $(pgrep -P 41); do taskset -a -cp 0-1 $pid; done"


def test_more_work_in_a_pool_that_the_main_thread_sleeps_on_is_no_lock():
    sleeper = {**POOL, "main_cpu_cores": 0.05, "main_in_lock_pct": 95, "main_wakeups_per_s": 22}
    assert first_cause(sleeper, sleeper).id == "job_code"


def test_a_mild_rise_in_cpu_time_is_not_certain_to_be_the_code():
    assert first_cause(CALM, CALM, rates=(22, 14)).confidence == "medium"


def test_the_callback_is_named_rather_than_its_caller_or_its_workhorse():
    forward = "train.py:main > model.py:forward"
    callback = "train.py:main > train.py:on_step > tracker/hooks.py:log_gradients > numpy/lib.py:histogram"
    records = [profile(20, {forward: 50}), profile(50, {forward: 24, callback: 26})]
    episode = Episode(Kind.DROP, 30, 60, True, 0, 0, 20, 9.6, 15, ((30, 60),), ((0, 30),))
    incident = explain(1, episode, stretch(CALM, 0, records), stretch(CALM, 30, records), Records(records))
    assert incident.causes[0].summary.endswith("`log_gradients` in `tracker`: 0% to 52% of a step")
    assert incident.causes[0].confidence == "high"
    function = incident.functions[0]
    assert (function.package, function.before, function.during) == ("tracker", 0, pytest.approx(0.52 / 9.6))


@pytest.mark.parametrize(
    ("stack", "sleep", "cause", "named"),
    [
        ("train.py:main > train.py:upload", {}, "job_code", "`upload` in `train.py`"),
        ("train.py:save > lib/threading.py:wait", {"main_in_lock_pct": 100}, "lock_contention", "`save`"),
        (
            "train.py:main > lib/queue.py:get > lib/threading.py:wait",
            {"main_in_lock_pct": 100},
            "input_starvation",
            "data",
        ),
        ("train.py:pull > lib/socket.py:readinto", {"main_in_poll_pct": 100}, "network", "`pull`"),
    ],
)
def test_a_stall_is_explained_by_where_the_job_is_stuck(stack, sleep, cause, named):
    records = [profile(20, {"train.py:main > model.py:forward": 50}), profile(50, {stack: 50})]
    during = {**ASLEEP, "main_cpu_cores": 0, "job_cpu_cores": 0, **sleep}
    found = first_cause(CALM, during, rates=(22, 0), records=records, kind=Kind.STALL)
    assert found.id == cause
    assert named in found.summary


def test_a_loader_is_named_by_its_own_function_though_the_model_takes_longer():
    forward, loading = "train.py:main > model.py:forward", "train.py:main > train.py:load_batch"
    records = [profile(20, {forward: 50}), profile(50, {forward: 30, loading: 20})]
    found = first_cause(CALM, CALM, rates=(20, 12), records=records)
    assert found.id == "input_starvation"
    assert "`load_batch`" in found.summary


@pytest.mark.parametrize("seen", [18, 25, 33])
def test_a_sleep_in_the_loader_is_one_cause_however_few_stacks_fell_in_it(seen):
    forward, loading = "train.py:main > model.py:forward", "train.py:main > train.py:load_batch"
    records = [profile(20, {forward: 50}), profile(50, {forward: 50 - seen, loading: seen})]
    incident = judge(change(CALM, {**ASLEEP, "main_cpu_cores": 0.33}, rates=(24, 8), records=records))
    assert [cause.id for cause in incident.causes] == ["input_starvation"]
    assert "job_code" not in (*incident.not_measured, *incident.ruled_out)


@pytest.mark.parametrize(("busy", "told"), [(2, "NFS"), (25, "NFS"), (95, "Other processes")])
def test_others_are_blamed_for_a_wait_only_on_a_disk_that_is_busy(busy, told):
    before = {**CALM, "disk_read_mb_per_s": 0, "disk_write_mb_per_s": 0, "job_write_mb_per_s": 0}
    during = {**before, **BLOCKED, "disk_write_mb_per_s": 40, "disk_busy_pct": busy}
    assert told in first_cause(before, during).summary


def test_a_stopped_job_is_said_to_be_stopped():
    during = {**ASLEEP, "main_cpu_cores": 0, "main_stopped_pct": 100}
    assert "stopped" in first_cause(CALM, during, rates=(22, 0), kind=Kind.STALL).summary


@pytest.mark.parametrize("looks", [ASLEEP, {**BLOCKED, "main_in_io_pct": 100}], ids=["v2", "v1"])
def test_a_frozen_job_is_not_blamed_on_its_code_or_its_disk(looks):
    during = {**looks, "main_cpu_cores": 0, "cgroup_frozen_pct": 100}
    (cause,) = judge(change(CALM, during, rates=(22, 0), kind=Kind.STALL)).causes
    assert (cause.id, "frozen" in cause.summary) == ("unknown", True)


def test_a_new_callback_that_runs_the_model_again_is_named_and_not_the_model():
    step, again = (
        "train.py:main > model.py:forward",
        "train.py:main > train.py:log_samples > model.py:forward",
    )
    records = [
        profile(20, {step: 20, "train.py:main > train.py:update": 30}),
        profile(50, {step: 5, again: 45}),
    ]
    found = first_cause(CALM, CALM, rates=(20, 4), records=records)
    assert (found.id, "`log_samples`" in found.summary) == ("job_code", True)


def test_a_slow_disk_that_nobody_waits_for_is_ruled_out():
    during = {**CALM, "disk_await_ms": 90, "cpu_iowait_pct": 40}
    assert "disk_throttling" in judge(change({**CALM, "disk_await_ms": 1}, during)).ruled_out


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (CALM, []),
        (POOL, []),
        ({**POOL, "job_wait_cores": 0.4, "main_wait_cores": 0.15, "main_cpu_cores": 0.85}, []),
        (ASLEEP, []),
        ({**CALM, "job_cpus_allowed": 1, "job_cpus_idle_cores": 0}, []),
        (PINNED, ["cpu_affinity", "thread_oversubscription"]),
        ({**CALM, **QUOTA, "job_wait_cores": 8}, ["cpu_quota", "thread_oversubscription"]),
        (LOADER, ["input_starvation"]),
        (THRASHING, ["memory_pressure"]),
    ],
)
def test_standing_findings_put_the_limit_first_and_spare_healthy_jobs(values, expected):
    assert findings(values) == expected


def test_the_gil_shows_in_a_job_whose_steps_are_shorter_than_a_hand_over():
    during = {**ASLEEP, "sibling_cpu_cores": 0.75, "main_wakeups_per_s": 220, "main_in_lock_pct": 80}
    assert "holds the GIL" in first_cause(CALM, during, rates=(730, 165)).summary


def test_an_idle_event_loop_likely_awaits_data():
    idle = {"train.py:<module> > lib/asyncio/base_events.py:_run_once > lib/selectors.py:select": 50}
    cause = first_cause(CALM, {**ASLEEP, "main_in_poll_pct": 87}, records=[profile(45, idle)])
    assert (cause.id, cause.confidence) == ("input_starvation", "medium")


def test_a_queue_that_a_thread_fills_is_not_said_to_need_workers():
    waits = {"train.py:<module> > lib/queue.py:get > lib/threading.py:wait": 50}
    cause = first_cause(CALM, {**ASLEEP, "main_in_lock_pct": 87}, records=[profile(45, waits)])
    assert (cause.id, "thread that fills the queue" in cause.fix.text) == ("input_starvation", True)


@pytest.mark.parametrize(("call", "found"), [("map > lib/pool.py:get", []), ("next", ["input_starvation"])])
def test_a_pool_that_does_each_steps_work_is_no_starved_loader(call, found):
    waits = {f"train.py:<module> > lib/pool.py:{call} > lib/threading.py:wait": 50}
    busy = {**LOADER, "main_in_poll_pct": 0, "main_in_lock_pct": 87, "worker_cpu_cores": 1.8}
    assert findings(busy, records=[profile(45, waits)]) == found


def test_too_many_python_threads_are_named_and_no_variable_is_offered():
    crowded = {**CALM, "main_cpu_cores": 0.125, "main_wait_cores": 0.875, "sibling_cpu_cores": 1.875}
    crowded |= {"job_cpu_cores": 2, "job_wait_cores": 9, "job_threads": 12, "job_cpus_idle_cores": 0}
    records = [
        JobFacts(0, 41, "train.py", environment={"OMP_NUM_THREADS": "1"}),
        profile(45, {"train.py:step": 50}, threads={"train.py:compress": 400}),
    ]
    cause = first_cause(CALM, crowded, records=records)
    assert (cause.id, "`compress`" in cause.summary) == ("thread_oversubscription", True)
    assert ("max_workers" in cause.fix.text, cause.fix.command) == (True, None)


@pytest.mark.parametrize(("cores", "status"), [(0, "fail"), (1, "warn")])
def test_a_silent_job_fails_its_check_only_if_it_is_idle(cores, status):
    stall = Episode(Kind.STALL, 0, 90, True, 500, 500, 22, 0, 90, ((0, 90),), ())
    now = change(None, {**CALM, "main_cpu_cores": cores, "job_cpu_cores": cores})
    assert slowdown_check(Machine(now), Level([now]), stall)[0].status == status


def test_waiting_for_the_gil_inside_a_loader_is_no_starved_loader():
    stacks = {"train.py:train > torch/utils/data/dataloader.py:__next__": 35, "train.py:train": 15}
    during = {**FAULTS["gil"][1], "worker_processes": 2}
    assert first_cause(CALM, during, records=[profile(45, stacks)]).id == "lock_contention"


def test_a_loader_and_its_code_together_take_no_time_that_the_disk_explains():
    forward, loading = "train.py:main > model.py:forward", "train.py:main > train.py:load_batch"
    records = [profile(20, {forward: 50}), profile(50, {forward: 6, loading: 44})]
    during = {**BLOCKED, "main_cpu_cores": 0.5, "job_cpu_cores": 0.5, "main_in_io_pct": 50}
    assert first_cause(CALM, {**during, "job_threads_blocked": 0.5}, records=records).id == "disk_throttling"
