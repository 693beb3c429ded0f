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


def test_a_postponed_module_works_when_it_is_first_used():
    code = """if True:
        import sys
        from cloudpulse.cli.postponed import postponing
        with postponing("colorsys"):
            import colorsys
        print("colorsys" in sys.modules, colorsys.rgb_to_hsv(1.0, 0.0, 0.0), "colorsys" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False (0.0, 1.0, 1.0) True\n"


def test_a_quiet_watch_loads_the_reports_only_when_it_has_something_to_say():
    code = "import sys, cloudpulse.cli.watch; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"cloudpulse.report", "cloudpulse.diagnose.ranks.lag", "ctypes"}.isdisjoint(loaded)
