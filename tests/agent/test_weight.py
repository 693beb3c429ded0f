"""What a watch loads stays in memory for as long as the job runs."""

import subprocess
import sys

import pytest

NOT_WHILE_SAMPLING = {
    *("statistics", "random", "decimal", "tempfile", "shutil", "socket", "logging", "rich", "psutil"),
    *("regex", "cloudpulse.endings.table", "cloudpulse.analysis", "cloudpulse.importers"),
}


@pytest.mark.parametrize("module", ["cli.watch", "agent.live_view"])
def test_a_watch_loads_nothing_that_sampling_can_do_without(module):
    code = f"import sys, cloudpulse.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert NOT_WHILE_SAMPLING.isdisjoint(loaded), NOT_WHILE_SAMPLING.intersection(loaded)


def test_an_alert_needs_no_code_from_a_mount_that_may_hang_by_then():
    code = "import sys, cloudpulse.cli.watch; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"cloudpulse.report.terminal", "cloudpulse.diagnose.ranks.straggler"} <= {*loaded}
