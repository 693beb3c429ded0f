"""A tqdm log beside nvidia-smi's. The job is simulated: 10 it/s, and 4 while its GPU is too hot."""

import os
from datetime import datetime, timezone

import pytest

from cloudpulse.analysis.analyze import analyze_files

START = 1_767_600_000
HOT, SECONDS = range(600, 900), 1200
HEADER = "timestamp, index, utilization.gpu [%], clocks.sm [MHz], temperature.gpu, clocks_throttle_reasons.active\n"

pytestmark = pytest.mark.usefixtures("zone")


def bars(seconds):
    step = 0
    for elapsed, second in enumerate(seconds, 1):
        step += 4 if second in HOT else 10
        yield f"\rtrain: 5%|#  | {step}/99999 [{elapsed // 60:02}:{elapsed % 60:02}<10:00, 9.90it/s]"


def sample(second):
    moment = datetime.fromtimestamp(START + second, timezone.utc)
    # The model is loaded half a minute before the first step.
    use = 95 if 0 < second <= SECONDS or second == -30 else 0
    state = "600 MHz, 90, 0x0000000000000020" if second in HOT else "1500 MHz, 60, 0x0000000000000000"
    return f"{moment:%Y/%m/%d %H:%M:%S}.000, 0, {use} %, {state}\n"


def report_on(folder, sampled, written, passes=(range(SECONDS),), after=""):
    log, gpu = folder / "train.log", folder / "gpu.csv"
    log.write_text("\n".join("".join(bars(each)) for each in passes) + after)
    gpu.write_text(HEADER + "".join(map(sample, sampled)))
    os.utime(log, (START + written,) * 2)
    return analyze_files([log, gpu])


@pytest.mark.parametrize(
    ("sampled", "written", "why"),
    [(range(-200, 9000), 50_000, "busy for just as long"), (range(300, 1200), SECONDS, "last written then")],
    ids=["a copy, within the GPU's log", "the GPU's log began late"],
)
def test_a_bar_is_dated_and_its_slowdown_explained(tmp_path, sampled, written, why):
    report = report_on(tmp_path, sampled, written)
    (drop,) = report.incidents
    assert (drop.start, drop.end) == pytest.approx((START + HOT.start, START + HOT.stop), abs=3)
    assert drop.causes[0].id.value == "gpu_throttling"
    (warning,) = report.warnings
    assert why in warning


@pytest.mark.parametrize(
    ("sampled", "written", "more"),
    [
        (range(300, 3000), 2000, {}),
        (range(300, 1000), 2000, {}),
        (range(300, 1200), SECONDS, {"after": "\nSaved the model.\n"}),
        (range(-200, 1500), SECONDS, {"passes": (range(500), range(560, SECONDS))}),
    ],
    ids=["copied while the GPU was idle", "copied later", "written to since", "an unseen evaluation"],
)
def test_a_bar_that_nothing_dates_is_not_joined(tmp_path, sampled, written, more):
    report = report_on(tmp_path, sampled, written, **more)
    assert (report.incidents[0].start, report.signals) == (None, ())
    (warning,) = report.warnings
    assert "nothing shows when it ran" in warning
