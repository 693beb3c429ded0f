"""No log and no pattern holds up the samples."""

import subprocess
from statistics import median

import pytest

from cloudpulse.attach.files.tail import MAX_NEW_BYTES
from tests.faults.job import FLOOD_SECONDS, RATE
from tests.faults.scene import CLOUDPULSE, JOB, PATIENCE_S, wait_until

BACKTRACKS = r"step (?P<step>\d+)|(a|aa)+$"


@pytest.mark.lab
@pytest.mark.paced
def test_a_flood_of_lines_and_then_a_line_without_end_leave_the_rate_right(scene):
    # One after the other, since each takes up to 600 MB of disk.
    for filler in ("lines", "endless"):
        scene.start_job("floods", filler)
        scene.recording = scene.folder / f"{filler}.csv"
        scene.watch()
        scene.go_on(6)
        scene.touch("now")
        wait_until((scene.folder / "flooded").exists)
        scene.go_on(2)
        size = (scene.folder / "train.log").stat().st_size
        scene.assert_healthy(scene.finish())
        scene.close()
        for name in ("now", "flooded"):
            (scene.folder / name).unlink()
        assert size > 5 * MAX_NEW_BYTES * FLOOD_SECONDS
        rates = [float(row["it_per_s"] or 0) for row in scene.samples()[7 : 6 + FLOOD_SECONDS]]
        assert median(rates) == pytest.approx(RATE, rel=0.25)


@pytest.mark.parametrize("style", ["chatters", "garbles"])
def test_a_drop_is_seen_among_chatter_and_bytes_that_are_not_text(scene, style):
    scene.start_job(style)
    scene.watch()
    scene.go_on(2)
    scene.touch("now")
    scene.go_on(14)
    scene.touch("slow")
    scene.wait_for_alert()
    scene.go_on(3)
    scene.assert_slowed(scene.finish())


@pytest.mark.parametrize("seconds", [1, 15])
def test_a_long_backlog_is_all_there(scene, seconds):
    scene.start_job("has_history")
    wait_until((scene.folder / "ready").exists)
    scene.watch("--duration", seconds)
    report = scene.report()
    scene.assert_healthy(report)
    assert report["progress"]["readings"] > 1000


def test_watch_gives_up_a_pattern_that_backtracks_and_sees_no_stall(scene):
    scene.start_job("tempts")
    scene.watch("--pattern", BACKTRACKS)
    scene.go_on(12)
    scene.touch("now")
    scene.go_on(18)
    scene.assert_healthy(scene.finish())
    assert scene.text("err").count("--pattern backtracks") == 1


def test_run_gives_up_a_pattern_that_backtracks_and_the_job_goes_on(scene):
    scene.touch("now")
    command = [*CLOUDPULSE, "run", "-o", "log.csv", "--pattern", BACKTRACKS, "--", *JOB, "tempts"]
    scene.watcher = scene.start(command, stdout=subprocess.DEVNULL, stderr=scene.file("err"))
    scene.callback(scene.watcher.wait, PATIENCE_S)
    scene.callback(scene.watcher.terminate)
    scene.go_on(12)
    assert scene.text("err").count("--pattern backtracks") == 1


@pytest.mark.parametrize("pattern", [BACKTRACKS, r"(?P<step>(a+)+)$"])
def test_analyze_refuses_a_pattern_that_backtracks(scene, pattern):
    (scene.folder / "old.log").write_text(("a" * 2000 + "!\n") * 1000)
    command = [*CLOUDPULSE, "analyze", "old.log", "--pattern", pattern]
    assert scene.start(command, stderr=scene.file("err")).wait(PATIENCE_S) == 2
    assert scene.text("err").startswith("Error: --pattern backtracks")
