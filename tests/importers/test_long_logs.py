"""A long log is skimmed, and gives what reading each line gives. The logs are simulated."""

from datetime import datetime, timedelta

import pytest
from pytest import approx

from cloudpulse.analysis.analyze import analyze_files
from cloudpulse.importers import source, text_log
from cloudpulse.steps.text import skim
from tests.simulated import report_of

STEPS, EPOCH, SLOW, STALL = 12_000, 1700, range(4000, 5000), 9000


def clock(now):
    return f"{datetime(2026, 1, 5) + timedelta(seconds=now):%F %T.%f}"


def bar(step, now, began):
    minutes, seconds = divmod(int(now - began), 60)
    return f"\rEpoch {step // EPOCH}: 5%|#  | {step % EPOCH + 1}/{EPOCH} [{minutes:02}:{seconds:02}<01:00, 9.9it/s]"


def stamped(step, now, began):
    return f"{clock(now)} epoch {step // EPOCH} batch {step % EPOCH + 1}/{EPOCH} loss 0.3\n"


def ranks(step, now, began):
    return "".join(f"{clock(now)} [rank {rank}] step {step + 1} loss 0.3\n" for rank in range(3))


def chatty(step, now, began):
    return (
        f"{clock(now)} GET /shard/{step * 7919:x} took 3 ms\nNCCL INFO ring ok\n{stamped(step, now, began)}"
    )


def stamp_above(step, now, began):
    return f"{clock(now)} INFO summary follows\nstep {step + 1} loss 0.3\n"


@pytest.mark.parametrize("line", [bar, stamped, ranks, chatty, stamp_above])
def test_skimming_keeps_the_rate_and_the_edges_of_each_incident(tmp_path, monkeypatch, line):
    monkeypatch.setattr(text_log, "SKIM_FROM_BYTES", 0)
    monkeypatch.setattr(source, "CHUNK_BYTES", 200_000)
    monkeypatch.setattr(skim, "WANTED_READINGS", 300)
    now = began = 0.0
    with (tmp_path / "train.log").open("w", newline="") as file:
        for step in range(STEPS):
            began = began if step % EPOCH else now
            now += 200 if step == STALL else 0.4 if step in SLOW else 0.1
            file.write(line(step, now, began))
    report = analyze_files([tmp_path / "train.log"])
    assert report.progress.readings < STEPS / 10
    assert report.progress.median_rate == approx(10, rel=0.03)
    drop, stall = report.incidents
    assert (drop.start_step, drop.end_step) == approx((SLOW.start, SLOW.stop), abs=45)
    assert (stall.start_step, stall.lost_seconds) == (approx(STALL, abs=45), approx(200, abs=5))


def test_thinned_rates_keep_a_drop_in_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr("cloudpulse.importers.text_log.SKIM_FROM_BYTES", 0)
    monkeypatch.setattr("cloudpulse.steps.text.skim.MAX_ROWS", 300)
    lines = (f"{1767621600 + n} speed {20 if n < 2000 else 5}.0 it/s\n" for n in range(3000))
    (tmp_path / "log").write_text("".join(lines))
    report = report_of(tmp_path / "log")
    (incident,) = report["incidents"]
    assert report["progress"]["readings"] <= 300
    assert (incident["rate_before"], incident["rate_during"]) == pytest.approx((20, 5), rel=0.02)
    assert "2026-01-05T14:33:10Z" <= incident["start"] <= "2026-01-05T14:33:30Z"


@pytest.mark.parametrize(
    "layout",
    [
        "iter {n}: loss 0.5123, time {ms:.2f}ms",
        "step {n} lr {lr:g} | {rate:.4f} it/s",
        "Iteration {n}, loss = 0.3\nTime: {seconds:.2f} s",
    ],
)
def test_skimming_a_log_with_no_clock_hides_no_stall(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(text_log, "SKIM_FROM_BYTES", 0)
    monkeypatch.setattr(skim, "WANTED_READINGS", 100)
    times = (900 if n == 3003 else 0.25 + n % 3 / 100 for n in range(6000))
    lines = (
        layout.format(n=n, ms=1000 * s, seconds=s, rate=1 / s, lr=0.1 / (n + 1)) for n, s in enumerate(times)
    )
    (tmp_path / "train.log").write_text("\n".join(lines) + "\n")
    report = analyze_files([tmp_path / "train.log"])
    (stall,) = report.incidents
    assert (stall.start_step, stall.lost_seconds) == (approx(3002, abs=2), approx(900, rel=0.02))
    assert report.progress.readings < 600


@pytest.mark.parametrize("beat", [19, 20, 50])
@pytest.mark.parametrize("layout", ["iter {n}: time {ms:.2f}ms", "step {n} | {rate:.3f} it/s"])
def test_a_fast_log_with_no_clock_is_skimmed_and_keeps_its_total(tmp_path, monkeypatch, layout, beat):
    """Every nth step takes longer, which a leap must neither miss nor stand on."""
    monkeypatch.setattr(text_log, "SKIM_FROM_BYTES", 0)
    times = [(0.2 if n in SLOW else 0.05) * (1.4 if n % beat == 7 else 1) for n in range(STEPS)]
    lines = (layout.format(n=n, ms=1000 * s, rate=1 / s) for n, s in enumerate(times))
    (tmp_path / "train.log").write_text("\n".join(lines) + "\n")
    report = analyze_files([tmp_path / "train.log"])
    assert report.progress.readings < STEPS / 2
    assert report.progress.overall_rate == approx(STEPS / sum(times), rel=0.01)
    (drop,) = report.incidents
    assert (drop.start_step, drop.end_step) == approx((SLOW.start, SLOW.stop), abs=10)
