"""Findings in the job's code, from made-up stacks. The lab has the real jobs."""

from dataclasses import replace

import pytest

from cloudpulse.diagnose.chores import CHORES, chore_of
from cloudpulse.diagnose.findings import standing_findings
from cloudpulse.diagnose.pauses import Pause
from cloudpulse.model import signals
from cloudpulse.model.budget import Place
from cloudpulse.model.records import Records
from tests.diagnose.changes import stretch
from tests.diagnose.code.stacks_of import (
    BACKWARD,
    FORWARD,
    LIGHTGBM,
    LIGHTNING,
    LOOP,
    MODELS,
    MODULE,
    PLAIN,
    STEP,
    TRAINER,
    UPDATE,
    XGBOOST,
    beside,
    findings_in,
    frame_of,
    profile_of,
)
from tests.diagnose.test_other_causes import CALM

AT_40 = f"{LOOP}:40"
HF_DUE = f"{TRAINER} > transformers/trainer.py:_maybe_log_save_evaluate"
HF_CALLBACKS = f"{TRAINER} > transformers/trainer_callback.py:on_step_end"
CALLBACKS = f"{LIGHTNING} > lightning/pytorch/trainer/call.py:_call_callback_hooks"
LOGGER = (
    f"{LIGHTNING} > lightning/pytorch/trainer/connectors/logger_connector/logger_connector.py:log_metrics"
)
WRITER = "torch/utils/tensorboard/writer.py:add_histogram"
COMPILING = f"{AT_40} > {MODULE} > torch/_dynamo/convert_frame.py:_compile"
SAVING = f"{AT_40} > torch/serialization.py:save"
EVALUATING = f"{AT_40} > train.py:validate:61 > {FORWARD}"

# The stack that has 40% of the time, the line to change, and words of the fix.
CASES = [
    (COMPILING, 40, "dynamic=True"),
    (f"{AT_40} > jax/_src/pjit.py:cache_miss > jax/_src/compiler.py:backend_compile", 40, "static_argnums"),
    (
        f"{AT_40} > tensorflow/python/framework/func_graph.py:func_graph_from_py_func",
        40,
        "reduce_retracing=True",
    ),
    (f"{AT_40} > torch/profiler/profiler.py:step", 40, "Turn the profiler off"),
    (f"{LIGHTNING} > lightning/pytorch/profilers/pytorch.py:stop", 90, "Trainer(profiler=None)"),
    (f"{AT_40} > lib/tracemalloc.py:take_snapshot", 40, "tracemalloc.start()"),
    (f"{AT_40} > lib/bdb.py:trace_dispatch", 40, "no debugger attached"),
    (f"{AT_40}@gc", 40, "gc.collect() at train.py:40"),
    (f"{CALLBACKS} > train.py:on_train_batch_end:33@gc", 33, "gc.collect() at train.py:33"),
    (f"{AT_40} > torch/cuda/memory.py:empty_cache", 40, "empty_cache() at train.py:40"),
    (
        f"{AT_40} > train.py:update_ema:12 > torch/nn/modules/module.py:state_dict",
        12,
        "decay raised to the power",
    ),
    (SAVING, 40, "Save 50 times less often at train.py:40"),
    (f"{HF_DUE} > transformers/trainer.py:_save_checkpoint", 90, "multiply save_steps by 50"),
    (
        f"{CALLBACKS} > lightning/pytorch/callbacks/model_checkpoint.py:on_train_batch_end",
        90,
        "every_n_train_steps by 50",
    ),
    (f"{XGBOOST} > xgboost/core.py:eval_set > train.py:gini:14", 14, "built-in metric"),
    (f"{LIGHTGBM} > lightgbm/basic.py:__inner_eval > train.py:gini:14", 14, "built-in metric"),
    (f"{XGBOOST} > xgboost/core.py:eval_set", 90, "20 times fewer rows"),
    (EVALUATING, 61, "Evaluate 20 times less often at train.py:40"),
    (f"{HF_DUE} > transformers/trainer.py:evaluate > {FORWARD}", 90, "multiply eval_steps by 20"),
    (f"{LIGHTNING} > lightning/pytorch/loops/evaluation_loop.py:run > {FORWARD}", 90, "val_check_interval"),
    (
        f"{AT_40} > train.py:usage:9 > lib/subprocess.py:run",
        9,
        "Run `usage` 50 times less often, as under `if step % 50 == 0:` at train.py:40",
    ),
    (f"{AT_40} > train.py:post:9 > lib/http/client.py:getresponse", 9, "from a thread of its own"),
    (f"{LOGGER} > mlflow/client.py:log_batch > lib/socket.py:readinto", 90, "log_every_n_steps by 50"),
    (f"{AT_40} > tqdm/std.py:set_postfix > tqdm/std.py:refresh", 40, "refresh=False"),
    (
        f"{CALLBACKS} > lightning/pytorch/callbacks/progress/tqdm_progress.py:on_train_batch_end",
        90,
        "refresh_rate=50",
    ),
    (f"{STEP}:25 > sklearn/metrics/_ranking.py:roc_auc_score", 25, "`if self.global_step % 50 == 0:`"),
    (
        f"{AT_40} > lib/copy.py:deepcopy",
        40,
        "Run `deepcopy` 50 times less often, as under `if step % 50 == 0:` at train.py:40",
    ),
    (
        f"{AT_40} > {WRITER}",
        40,
        "Run `add_histogram` 50 times less often, as under `if step % 50 == 0:` at train.py:40",
    ),
    (f"{HF_DUE} > transformers/trainer.py:log > {WRITER}", 90, "multiply logging_steps by 50"),
    (f"{HF_CALLBACKS} > train.py:on_step_end:33 > {WRITER}", 33, "`if state.global_step % 50 == 0:`"),
    (f"{CALLBACKS} > train.py:on_train_batch_end:33", 33, "`if trainer.global_step % 50 == 0:`"),
    (
        f"{XGBOOST} > xgboost/callback.py:after_iteration > train.py:after_iteration:33",
        33,
        "`if epoch % 50 == 0:`",
    ),
    (f"{LIGHTGBM} > train.py:plot:33", 33, "`if env.iteration % 50 == 0:`"),
    (f"{AT_40} > train.py:note:9@file", 9, "keep the file open"),
    (f"{AT_40}@sleep", 40, "Take out the sleep at train.py:40"),
    (f"{AT_40} > train.py:tally:9", 9, "if training can do without it"),
    (
        f"{AT_40} > train.py:tally:9 > torch/nn/functional.py:softmax",
        9,
        "Run `tally` 50 times less often, as under `if step % 50 == 0:` at train.py:40",
    ),
    (
        f"{STEP}:25 > train.py:tally:9",
        9,
        "Run `tally` 50 times less often, as under `if self.global_step % 50 == 0:` at train.py:25",
    ),
    (f"{LOGGER} > lightning/fabric/loggers/csv_logs.py:save", 90, "log_every_n_steps by 50"),
    (f"{XGBOOST} > xgboost/core.py:eval_set > train.py:metric:29 > train.py:gini:14", 14, "built-in metric"),
    (
        f"{STEP}:25",
        25,
        "Run the work of `training_step` 50 times less often, as under `if self.global_step % 50 == 0:` at train.py:25",
    ),
    (
        f"{AT_40} > train.py:<listcomp>:40",
        40,
        "Run the work of `main` 50 times less often, as under `if step % 50 == 0:` at train.py:40",
    ),
    (
        f"{AT_40} > train.py:plot_loss:9 > matplotlib/figure.py:savefig",
        9,
        "Run `plot_loss` 50 times less often, as under `if step % 50 == 0:` at train.py:40",
    ),
    (
        f"{AT_40} > train.py:record_loss:9",
        9,
        "Run `record_loss` 50 times less often, as under `if step % 50 == 0:` at train.py:40",
    ),
    (
        f"{AT_40} > pandas/core/reshape/concat.py:concat",
        40,
        "Run `concat` 50 times less often, as under `if step % 50 == 0:` at train.py:40",
    ),
]
ANOMALY = f"{FORWARD} > torch/fx/traceback.py:format_stack"


def job_with(stack, share):
    return beside(next(model for root, model in MODELS.items() if stack.startswith(root)), {stack: share})


@pytest.mark.parametrize(("stack", "line", "words"), CASES)
def test_a_chore_is_one_finding_with_its_line_its_fix_and_its_gain(stack, line, words):
    (finding,) = findings_in(job_with(stack, 0.4))
    assert (finding.id, finding.where.file, finding.where.line) == ("job_code", "train.py", line)
    assert "40% of the time (40 ms a step)" in finding.summary
    assert words in finding.fix.text
    assert finding.gain == pytest.approx(1 / 0.6, rel=0.04)


def test_every_kind_has_a_case():
    stacks = [ANOMALY, *(stack for stack, _, _ in CASES)]
    assert set(CHORES) <= {chore_of(tuple(map(frame_of, stack.split(" > ")))) for stack in stacks}


@pytest.mark.parametrize("stack", [stack for stack, _, _ in CASES])
def test_a_little_of_any_chore_is_no_finding(stack):
    assert findings_in(job_with(stack, 0.08)) == ()


def test_the_gain_is_that_of_the_fix_as_it_is_worded():
    (finding,) = findings_in(job_with(EVALUATING, 0.8))
    assert "20 times less often" in finding.fix.text
    assert finding.gain == pytest.approx(1 / (0.2 + 0.8 / 20), rel=0.01)


@pytest.mark.parametrize(
    ("caller", "words"),
    [(AT_40, "set_detect_anomaly(False)"), (f"{STEP}:20", "Trainer(detect_anomaly=False)")],
)
def test_anomaly_detection_costs_more_than_its_stacks_show(caller, words):
    (finding,) = findings_in(job_with(f"{caller} > {ANOMALY}", 0.05))
    assert words in finding.fix.text
    assert finding.gain > 1.25


def test_several_chores_are_several_findings_and_the_best_comes_first():
    found = findings_in(beside(PLAIN, {SAVING: 0.2, f"{LOOP}:44@gc": 0.35}))
    assert [each.where for each in found] == [Place("main", "train.py", 44), Place("main", "train.py", 40)]
    assert found[0].key != found[1].key


def test_all_that_one_function_does_is_one_finding():
    report = f"{AT_40} > train.py:report"
    parts = {f"{report}:5 > {WRITER}": 0.11, f"{report}:6 > lib/subprocess.py:run": 0.07, f"{report}:7": 0.07}
    (finding,) = findings_in(beside(PLAIN, parts))
    assert (finding.where, round(finding.share, 2)) == (Place("report", "train.py", 5), 0.25)


def test_the_training_step_is_never_what_to_run_less_often():
    logs = f"{STEP}:25 > lightning/pytorch/core/module.py:log_dict"
    (finding,) = findings_in(
        {logs: 0.6, f"{LIGHTNING} > {UPDATE} > {BACKWARD}": 0.39, f"{STEP}:20 > {FORWARD}": 0.01}
    )
    assert finding.fix.text.startswith(
        "Run `log_dict` 100 times less often, as under `if self.global_step % 100 == 0:` at train.py:25"
    )


def test_a_start_up_that_passed_for_steps_is_not_to_be_done_less_often():
    fetching = {f"{AT_40} > train.py:list_shards:9 > lib/socket.py:readinto": 1}
    (finding,) = findings_in(fetching, fetching, fetching, PLAIN, PLAIN, PLAIN)
    assert finding.fix.text.startswith("Keep a local copy of what `list_shards`")


@pytest.mark.parametrize("module", ["torchmetrics/metric.py", "torch/profiler/profiler.py", "wandb/sdk.py"])
def test_an_import_is_never_a_chore(module):
    stack = f"train.py:<module>:1 > lib/<frozen importlib._bootstrap>:_find_and_load > {module}:<module>"
    assert findings_in(beside(PLAIN, {stack: 0.4})) == ()


def test_ordinary_evaluation_and_checkpoints_are_no_fault():
    assert findings_in(beside(PLAIN, {EVALUATING: 0.22, SAVING: 0.06})) == ()


@pytest.mark.parametrize("stack", [COMPILING, SAVING, EVALUATING])
@pytest.mark.parametrize(
    ("shares", "recurs"),
    [
        ((1, 1, 0.5, 0, 0, 0), False),
        ((0, 0, 0.5, 1, 1, 0.5), False),
        ((1, 0.5, 0.9, 0, 0, 0), False),
        ((0, 1, 0.5, 0, 1, 0.5), True),
    ],
    ids=["at first", "once", "warming up", "twice"],
)
def test_what_every_job_does_now_and_then_must_be_seen_to_come_back(stack, shares, recurs):
    assert len(findings_in(*(job_with(stack, share) for share in shares))) == recurs


@pytest.mark.parametrize(
    "shares",
    [
        {f"{AT_40} > train.py:solve:5 > numpy/linalg.py:svd": 1.0},
        {f"{AT_40} > sim.py:step:5": 0.4, f"{AT_40} > sim.py:collide:9": 0.6},
        {f"{AT_40}@sleep": 1.0},
        {f"{AT_40} > train.py:work:5@sleep": 0.7, f"{AT_40} > train.py:mix:9": 0.3},
        {
            f"{AT_40} > train.py:train_step:5": 0.3,
            f"{AT_40} > train.py:train_step:6 > train.py:gpu:9@sleep": 0.7,
        },
        {f"{AT_40} > train.py:simulate:5 > lib/subprocess.py:run": 0.97, f"{LOOP}:41": 0.03},
        {f"{AT_40} > train.py:search:5 > lib/copy.py:deepcopy": 0.6, f"{AT_40} > train.py:search:6": 0.4},
        beside(PLAIN, {f"{AT_40}@sleep": 0.95}),
        beside(PLAIN, {f"{AT_40} > {MODULE} > net.py:forward:8@sleep": 0.6}),
        beside(PLAIN, {f"{AT_40} > {MODULE} > net.py:forward:8 > net.py:attend:30": 0.6}),
        beside(PLAIN, {f"{AT_40} > train.py:contrastive_loss:5": 0.4}),
        beside(PLAIN, {f"{AT_40}@compute > train.py:info_nce:5": 0.4}),
        beside(PLAIN, {f"{AT_40} > {UPDATE} > muon.py:orthogonalize:5": 0.4}),
        beside(PLAIN, {AT_40: 0.22}),
        {f"{AT_40} > train.py:gpt:5": 0.35, f"{AT_40} > {BACKWARD}": 0.55, f"{AT_40} > {UPDATE}": 0.1},
        {f"{AT_40} > {FORWARD}": 0.25, f"{AT_40} > {BACKWARD}": 0.45, f"{AT_40} > train.py:adam:5": 0.3},
        job_with(f"{XGBOOST} > xgboost/core.py:update > train.py:focal:5", 0.5),
        job_with(f"{CALLBACKS} > lightning/pytorch/profilers/profiler.py:profile", 0.2),
    ],
)
def test_a_job_is_not_told_to_take_out_its_own_work(shares):
    assert findings_in(shares) == ()


@pytest.mark.parametrize(("running", "queueing", "is_told"), [(0.25, 0.0, True), (0.07, 0.18, False)])
def test_a_token_model_does_not_become_a_real_one_by_queueing_for_a_cpu(running, queueing, is_told):
    shares = {f"{AT_40} > train.py:forward:5": 0.25, f"{LOOP}:41@sleep": 0.75}
    found = findings_in(shares, values={**CALM, signals.MAIN_CPU: running, signals.MAIN_WAIT: queueing})
    assert any("sleep" in each.fix.text for each in found) == is_told


@pytest.mark.parametrize(
    "chore", ["train.py:log_stats:9@sleep", "train.py:pause:9@sleep", "train.py:tidy:9@gc"]
)
def test_a_job_of_no_framework_can_still_have_chores(chore):
    (finding,) = findings_in({f"{AT_40} > train.py:train_step:5@sleep": 0.6, f"{LOOP}:41 > {chore}": 0.4})
    assert finding.where.line == 9


@pytest.mark.parametrize(
    ("call", "waiting", "limit", "outside"),
    [
        (" > lib/socket.py:readinto", {"main_in_poll_pct": 50}, {"net_retransmit_pct": 9}, "network"),
        (
            "@flush",
            {"main_in_io_pct": 50, "job_threads_blocked": 0.5, "job_write_mb_per_s": 3},
            {signals.WRITE_LIMIT: 3},
            "disk_throttling",
        ),
    ],
)
def test_a_chores_wait_is_not_the_machines_fault_unless_a_limit_shows(call, waiting, limit, outside):
    job = job_with(f"{AT_40} > train.py:report:9{call}", 0.5)
    values = {**CALM, "main_cpu_cores": 0.5, "job_cpu_cores": 0.5, **waiting}
    assert [each.id for each in findings_in(job, values=values)] == ["job_code"]
    assert outside in [each.id for each in findings_in(job, values={**values, **limit})]


def test_regular_pauses_give_the_real_interval():
    records = [profile_of(35 + 5 * place, job_with(EVALUATING, 0.4)) for place in range(6)]
    pauses = tuple(Pause(start, start + 2, 2) for start in range(31, 60, 5))
    whole = replace(stretch(CALM, 30, records), pauses=pauses)
    (finding,) = standing_findings(whole, 24, Records(records))
    assert finding.fix.text.endswith("about every 2,400 steps, in place of every 120.")


def with_gpu(use):
    return {**CALM, "gpu0_util_pct": use, "gpu0_has_job": 1}


@pytest.mark.parametrize("use", [70, 95])
def test_the_item_that_waits_for_the_gpu_is_never_blamed(use):
    assert findings_in(job_with(f"{AT_40} > train.py:log_stats:9@device", 0.7), values=with_gpu(use)) == ()


@pytest.mark.parametrize(
    ("function", "what"), [("log_stats", "Logging"), ("tally", "Moving values"), ("forward", "Moving values")]
)
def test_reading_tensors_for_longer_than_the_gpu_works_is_no_wait_for_it(function, what):
    job = job_with(f"{AT_40} > train.py:{function}:9@device", 0.7)
    (finding,) = findings_in(job, values=with_gpu(30))
    assert finding.summary.startswith(what)
    assert (finding.where.name, finding.gain) == (function, pytest.approx(3.3, rel=0.05))


def test_nor_is_a_function_whose_time_the_gpus_work_accounts_for():
    job = job_with(f"{AT_40} > train.py:tally:9", 0.7)
    assert findings_in(job, values=with_gpu(92)) == ()
    (finding,) = findings_in(job, values=with_gpu(50))
    assert finding.gain == pytest.approx(2, rel=0.02)


def test_a_fix_names_the_jobs_own_function_and_the_line_that_calls_it():
    logging = f"{LOOP}:37 > train.py:log_weights:28 > lib/json/__init__.py:dumps"
    (finding,) = findings_in({f"{LOOP}:35 > train.py:forward:22": 0.6, logging: 0.4})
    assert (
        finding.fix.text
        == "Run `log_weights` 50 times less often, as under `if step % 50 == 0:` at train.py:37."
    )
