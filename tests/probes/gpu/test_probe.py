"""The real binding, against the compiled stand-in."""

import ctypes.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cloudpulse.probes.gpu.devices import TEMPLATES
from tests.probes.gpu.stand_in import HOT, Nvml, build

# Above the largest pid that Linux gives out.
HOST_PID = 4_200_000
# Where a slow machine keeps NVML from counting in time, the columns are for one GPU.
PATIENT = "from cloudpulse.probes import gpu; gpu.COUNT_WAIT_S = 30; "
SAMPLE = f"exec(open({str(Path(__file__).with_name('sample.py'))!r}).read())"


class Probe:
    def __init__(self, environment, job, patient):
        command = [sys.executable, "-c", PATIENT * patient + SAMPLE, str(job)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=environment, text=True, **pipes)
        self.records = []

    def sample(self, seconds_later=10):
        print(seconds_later, file=self.process.stdin, flush=True)
        self.last = json.loads(self.process.stdout.readline())
        self.records += self.last["records"]
        return self.last["values"]

    def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition(values := self.sample()):
            assert time.monotonic() < deadline, self.last
            time.sleep(0.02)
        return values

    def all(self, kind):
        return [record for record in self.records if record["kind"] == kind]

    @property
    def notices(self):
        return [notice["message"] for notice in self.all("notice")]

    def end(self):
        return self.process.communicate(timeout=30)[1], self.process.returncode


@pytest.fixture
def sleeper():
    started = []

    def start(name="sleep"):
        started.append(subprocess.Popen([name, "600"], executable="sleep"))
        return started[-1].pid

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def job(sleeper):
    return sleeper()


@pytest.fixture
def start(nvml, job):
    """Whatever the driver does, the process must end by itself, and without a word on stderr."""
    probes = []

    def started(environment=nvml.environment, patient=True):
        probes.append(Probe(environment, job, patient))
        return probes[-1]

    yield started
    try:
        assert [probe.end() for probe in probes] == [("", 0)] * len(probes)
    finally:
        for probe in probes:
            probe.process.kill()


def test_use_is_the_mean_since_the_last_sample_and_not_that_of_its_last_moment(nvml, start):
    nvml.set({"util": 0, "samples": "100 100"})
    probe = start()
    assert probe.until(bool)["gpu0_util_pct"] == 0
    nvml.set({"util": 0, "samples": "100 100 21 0 0 21 0"})
    assert probe.until(lambda values: values.get("gpu0_util_pct"))["gpu0_util_pct"] == pytest.approx(8.4)


@pytest.mark.parametrize("flags", [[], ["-DOLD_DRIVER"]], ids=["new names", "old names"])
def test_every_signal_is_read_in_its_unit(flags, start, job, sleeper, tmp_path):
    other, nvml = sleeper("eval.py"), Nvml(build(tmp_path, *flags), tmp_path)
    nvml.set({**HOT, "width": 8, "processes": f"{job} 17000 {other} 4000", "use": f"{job} 55 {other} 40"}, {})
    probe = start(nvml.environment)
    values = probe.until(bool)
    assert {name[5:]: value for name, value in values.items() if name.startswith("gpu0_")} == {
        "util_pct": 97,
        "mem_used_mb": 21_500,
        "mem_total_mb": 24_576,
        "temp_c": 91,
        "pstate": 0,
        "sm_clock_mhz": 420,
        "sm_clock_max_mhz": 1980,
        "power_w": 140,
        "power_cap_w": 300,
        "power_cap_default_w": 300,
        "heat_slowdown_pct": 100,
        "power_slowdown_pct": 0,
        "hardware_slowdown_pct": 0,
        "pcie_gen": 4,
        "pcie_gen_max": 4,
        "pcie_width": 8,
        "pcie_width_max": 16,
        "has_job": 1,
        "other_processes": 1,
        "others_util_pct": 40,
        "lost": 0,
        "xid_errors": 0,
        "ecc_errors": 0,
    }
    assert (values["gpu1_has_job"], len(values), probe.notices) == (0, 2 * len(TEMPLATES), [])
    assert set(probe.last["columns"]) == set(values)
    assert [(gpus["names"], gpus["driver"]) for gpus in probe.all("gpus")] == [(["Stand-in"] * 2, "570.86")]
    probe.until(bool)
    (listed,) = probe.all("gpu_processes")
    assert listed["processes"] == [
        {"gpu": 0, "pid": other, "name": "eval.py", "memory_mb": 4000, "util_pct": 40}
    ]


def test_without_the_library_nothing_is_said_or_loaded(start):
    if ctypes.util.find_library("nvidia-ml"):
        pytest.skip("this machine has the NVIDIA library")
    probe = start(os.environ)
    probe.sample()
    assert probe.last == {"columns": [], "values": {}, "records": [], "has_binding": False}


@pytest.mark.parametrize(
    ("code", "words"), [(9, "not loaded"), (18, "differ in version"), (999, "does not start")]
)
def test_a_driver_that_does_not_start_is_explained_once(code, words, nvml, start):
    nvml.set({}, init=f"!{code}")
    probe = start()
    assert [probe.sample() for _ in range(3)] == [{}] * 3
    assert [words in notice for notice in probe.notices] == [True]


def test_an_unsupported_field_is_empty_and_not_asked_for_again(nvml, start, job, tmp_path):
    nvml.set({"ecc": "!3", "power_mw": "!4", "events": "!3", "pstate": 32, "processes": f"{job} 900"})
    probe = start({**nvml.environment, "NVML_CALLS": str(tmp_path / "calls")})
    values = [probe.until(bool) for _ in range(3)][-1]
    missing = {"gpu0_ecc_errors", "gpu0_power_w", "gpu0_xid_errors", "gpu0_pstate"}
    assert set(probe.last["columns"]) - set(values) == missing
    assert probe.notices == ["GPU 0 (Stand-in) does not report: Xid errors, power, ECC errors."]
    assert (tmp_path / "calls").read_text().split().count("0.power_mw") == 1


def test_a_passing_error_leaves_a_gap(nvml, start, job):
    nvml.set({"temp": "!999", "processes": f"{job} 900"})
    probe = start()
    assert "gpu0_temp_c" not in probe.until(bool)
    nvml.set({"processes": f"{job} 900"})
    probe.until(lambda values: values.get("gpu0_temp_c") == 68)
    assert ["temperature could not be read" in notice for notice in probe.notices] == [True]


def test_under_mig_use_and_processes_are_empty(nvml, start):
    nvml.set({"mig": 1, "util": "!3", "use": "!3", "processes": "!4"})
    probe = start()
    values = probe.until(bool)
    assert not {"gpu0_util_pct", "gpu0_has_job", "gpu0_other_processes"} & set(values)
    assert (values["gpu0_temp_c"], ["MIG" in notice for notice in probe.notices]) == (68, [True])


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_gpu_that_falls_off_the_bus_leaves_the_other(from_the_start, nvml, start, job):
    own = {"processes": f"{job} 900"}
    nvml.set({"all": "!15"} if from_the_start else own, own)
    probe = start()
    probe.until(bool)
    nvml.set({"all": "!15"}, own)
    values = probe.until(lambda values: values.get("gpu0_lost"))
    assert ("gpu0_util_pct" in values, values["gpu1_util_pct"], values["gpu1_lost"]) == (False, 97, 0)
    assert ["GPU 0 has fallen off the bus" in notice for notice in probe.notices] == [True]


def test_an_xid_is_counted_once_on_its_own_gpu(nvml, start):
    nvml.set({}, {}, xids="1 48 1 63")
    probe = start()
    counts = [
        (values["gpu0_xid_errors"], values["gpu1_xid_errors"]) for values in map(probe.until, [bool] * 2)
    ]
    assert counts == [(0, 2), (0, 0)]
    assert [(error["gpu"], error["xid"]) for error in probe.all("gpu_error")] == [(1, 48), (1, 63)]


def test_host_pids_are_not_taken_for_neighbours(nvml, start):
    nvml.set({"processes": f"{HOST_PID} 21000", "use": f"{HOST_PID} 97"})
    probe = start()
    values = [probe.until(bool) for _ in range(3)][-1]
    missing = {"gpu0_has_job", "gpu0_other_processes", "gpu0_others_util_pct"}
    assert (set(probe.last["columns"]) - set(values), probe.all("gpu_processes")) == (missing, [])
    assert ["--pid=host" in notice for notice in probe.notices] == [True]


def test_use_under_other_pids_than_the_lists_is_left_empty(nvml, start, job, sleeper):
    nvml.set({"processes": f"{job} 17000 {sleeper()} 500", "use": f"{HOST_PID} 97"})
    values = start().until(bool)
    assert (values["gpu0_other_processes"], values.get("gpu0_others_util_pct")) == (1, None)


def test_the_mps_server_is_not_a_neighbour(nvml, start, job, sleeper):
    server = sleeper("nvidia-cuda-mps-server")
    nvml.set({"processes": f"{job} 17000 {server} 30", "use": f"{server} 97"})
    probe = start()
    assert "gpu0_others_util_pct" not in probe.until(bool)
    assert ["MPS" in notice for notice in probe.notices] == [True]


def test_costly_calls_are_made_less_often(nvml, start, job, tmp_path):
    nvml.set({"processes": f"{job} 900"})
    probe = start({**nvml.environment, "NVML_CALLS": str(tmp_path / "calls")})
    probe.until(bool)
    (tmp_path / "calls").write_text("")
    for _ in range(10):
        probe.sample(seconds_later=0.4)
    calls = (tmp_path / "calls").read_text().split()
    assert ("0.util" in calls, calls.count("0.width") <= 1, "0.use" in calls) == (True, True, False)


@pytest.mark.parametrize(
    ("gpu", "driver", "words"),
    [({}, {"init": "hang"}, "slow to start"), ({"temp": "hang"}, {}, "hangs")],
    ids=["the start", "a later call"],
)
def test_a_hang_is_explained_and_outlived_and_does_not_block_the_exit(gpu, driver, words, nvml, start):
    nvml.set({"memory": 0, **gpu}, **driver)
    probe = start(patient=not driver)
    assert probe.until(lambda _: probe.notices) == {}
    nvml.set({"memory": 0})
    assert probe.until(bool)["gpu0_temp_c"] == 68
    assert [words in notice for notice in probe.notices] == [True]
    nvml.set({"temp": "hang"}, shutdown="hang")
    probe.until(lambda values: not values)


def test_a_start_that_never_ends_does_not_block_the_exit(nvml, start):
    nvml.set({}, init="hang")
    assert start(patient=False).sample() == {}
