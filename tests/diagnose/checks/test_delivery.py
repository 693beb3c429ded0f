"""Simulated readings of the loads, and what is made of them."""

import json
from dataclasses import replace

import pytest

from cloudpulse.diagnose.checks.delivery import Trial, judge_trials
from cloudpulse.diagnose.checks.figures import Readings, measure
from cloudpulse.diagnose.checks.health import Machine
from cloudpulse.diagnose.checks.reference import read_reference
from cloudpulse.importers.stores.past_instance import as_it_was
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import Instance, Volume
from cloudpulse.probes.load.table import OF_THE_CPU
from tests.diagnose.changes import change
from tests.diagnose.checks.test_health import WELL

GP2 = Volume("vol-1", "nvme0n1", "gp2", 100, 300, 128)
GP3 = Volume("vol-1", "nvme0n1", "gp3", 500, 3000, 400)
ST1 = Volume("vol-1", "nvme0n1", "st1", 1024, None, 40)


def now(values=(), records=()):
    return change(None, {**WELL, **dict(values)}, records=records, kind=None)


def figure(name, series, values=(), records=(), against=None):
    return next(measure(Readings({name: series}), now(values, records), against or {}))


def instance(kind="m5.8xlarge", volume=None, **known):
    return [Instance(0, "i-1", kind, volumes=(volume,) * bool(volume), **known)]


@pytest.mark.parametrize(("value", "status"), [(95, "ok"), (70, "warn"), (50, "fail")])
def test_half_of_the_reference_fails(value, status):
    found = figure("cpu_all_cores", [value], against={"cpu_all_cores": 100})
    assert (found.status, found.expected) == (status, 100)


def test_a_wait_fails_at_twice_the_reference():
    assert figure("disk_read_latency", [1.0], against={"disk_read_latency": 0.5}).status == "fail"
    assert figure("disk_read_latency", [0.1], against={"disk_read_latency": 0.5}).status == "ok"


def test_a_lasting_fall_fails_and_a_hiccup_does_not():
    faded = figure("cpu_all_cores", [100] * 8 + [40] * 8)
    assert (faded.status, faded.value, faded.expected) == ("fail", 40, 100)
    assert figure("cpu_all_cores", [100] * 13 + [30] * 3).status == "ok"


def test_steal_means_replace_it():
    stolen = Machine(now({"cpu_steal_pct": 50, "cpu_busy_pct": 50}))
    trial = Trial("all cores", OF_THE_CPU, Readings({"cpu_share_received": [0.5]}), stolen)
    delivery = judge_trials(Machine(now()), [trial], {}, {}).delivery
    assert (delivery.action, delivery.cause.id) == ("replace", "cpu_steal")


def test_a_burstable_type_gives_its_baseline_and_when_that_begins():
    # A t3.large earns 0.6 of a core and spends 2, so 84 credits last an hour.
    values = {"cpu_credit_balance": 84, "cpu_busy_pct": 100}
    found = figure("cpu_all_cores", [200], values, instance("t3.large", credit_mode="standard"))
    assert found.note == "A burst: it falls to 60 GFLOPS in 60 min"
    assert figure("cpu_all_cores", [200], values, instance()).note is None


@pytest.mark.parametrize(
    ("records", "value", "expected", "note"),
    [
        (instance(volume=GP3), 390, 400, None),
        # 1.35 million MB at 50 MB/s over the baseline.
        (instance(volume=GP2), 125, 128, "A burst: its gp2 volume falls to 75 MB/s after about 7.5 h"),
        (instance(volume=ST1), 240, 250, "A burst: its st1 volume falls to 40 MB/s after about 87 min"),
        (
            instance("g5.xlarge", GP3, ebs_baseline_mb_per_s=83, ebs_top_mb_per_s=300),
            295,
            300,
            "A burst: a g5.xlarge falls to 83 MB/s after about 30 min",
        ),
        (
            instance(volume=GP3),
            20,
            400,
            "A volume made from a snapshot is slow until each block has been read once",
        ),
    ],
)
def test_reads_from_ebs_are_held_against_what_aws_promises(records, value, expected, note):
    found = figure("disk_read", [value], {"disk_nvme0n1_mb_per_s": value}, records)
    assert (found.expected, found.note) == (expected, note)


def test_limits_that_aws_told_only_later_count_too():
    bare, described = instance("g5.xlarge")[0], instance("g5.xlarge", GP3, ebs_top_mb_per_s=300)[0]
    later = replace(described, time=1e12)
    assert figure("disk_read", [295], {"disk_nvme0n1_mb_per_s": 295}, [bare, later]).expected == 300
    assert as_it_was(described, bare, {}, []).ebs_top_mb_per_s == 300


def test_reads_from_an_instance_store_owe_nothing_to_the_root_volume():
    found = figure("disk_read", [50], {"disk_nvme0n1_mb_per_s": 0.1}, instance(volume=GP3))
    assert (found.expected, found.note, found.status) == (None, None, "ok")


def test_small_reads_from_gp2_give_its_burst():
    found = figure("disk_read_latency", [0.5], {"disk_nvme0n1_iops": 2000}, instance(volume=GP2))
    assert found.note == "A burst: its gp2 volume gives 3,000 IOPS for about 33 min, and then 300"


GOOD = {"machine": {"cpus": 4}, "measurements": [{"id": "cpu_one_core", "value": 110, "unit": "GFLOPS"}]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_reference_is_read_however_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "good.json").write_text(json.dumps(GOOD), encoding)
    assert read_reference(str(path)).figures_for({"cpus": 4}) == {"cpu_one_core": 110}
    with pytest.raises(CloudPulseError, match="another kind of machine"):
        read_reference(str(path)).figures_for({"cpus": 8})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Keep it.", "not the JSON of `check --load`"),
        ('{"checks": []}', "not the JSON of `check --load`"),
        ("[" * 100_000, "not the JSON of `check --load`"),
        (json.dumps(GOOD).replace("110", "NaN"), "cpu_one_core is not a number above 0"),
        (json.dumps(GOOD).replace("GFLOPS", "TFLOPS"), "in GFLOPS"),
    ],
    ids=range(5),
)
def test_a_bad_reference_is_refused_with_the_cause(tmp_path, text, cause):
    (path := tmp_path / "good.json").write_text(text)
    with pytest.raises(CloudPulseError, match=cause):
        read_reference(str(path))
