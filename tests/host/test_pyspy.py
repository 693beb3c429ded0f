import os
import subprocess
import sys

import pytest

from cloudpulse.host import pyspy
from cloudpulse.host.root import Forbidden, Gone, HostRoot
from cloudpulse.model.errors import Unavailable

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs Linux's /proc")

WAITER = """\
import ctypes, sys
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)  # Under Yama, let a sibling read us.
def wait(step):
    print(flush=True); sys.stdin.read()
wait(4711)
"""


def test_a_stack_has_its_function_line_and_only_on_request_its_locals(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    with subprocess.Popen([sys.executable, "-c", WAITER], stdin=-1, stdout=-1) as job:
        job.stdout.readline()
        (plain,) = pyspy.dump(job.pid, HostRoot())
        (full,) = pyspy.dump(job.pid, HostRoot(), with_locals=True)
    assert plain.frames == (
        pyspy.DumpedFrame("wait", "<string>", 4, {}),
        pyspy.DumpedFrame("<module>", "<string>", 5, {}),
    )
    assert full.frames[0].locals == {"step": "4711"}


@pytest.mark.parametrize("library", [".", "lib/python3.12/site-packages"], ids=["--target", "--prefix"])
def test_py_spy_is_found_where_pip_put_it(library, tmp_path, monkeypatch):
    (tmp_path / library).mkdir(parents=True, exist_ok=True)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/py-spy").touch(0o755)
    monkeypatch.setattr(sys, "executable", "/nowhere/python")
    monkeypatch.setattr(sys, "path", [str(tmp_path / library)])
    with pytest.raises(Unavailable, match="not installed"):
        pyspy.binary()
    (tmp_path / library / "py_spy-0.4.4.dist-info").mkdir()
    assert pyspy.binary() == str(tmp_path / "bin/py-spy")


def test_another_program_and_an_ended_one_are_told_apart():
    program = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    with program, pytest.raises(Unavailable, match=r"not a Python|No permission"):
        pyspy.dump(program.pid, HostRoot())
    with pytest.raises(Gone):
        pyspy.dump(program.pid, HostRoot())


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        ("echo 'Permission Denied: secret' >&2; exit 1", Forbidden, "sudo"),
        ("echo '[{'", Unavailable, "could not be read"),
        ("exec /bin/sleep 5", Unavailable, "did not answer"),
    ],
)
def test_a_failing_py_spy_gives_one_clear_error(tmp_path, monkeypatch, script, error, message):
    stand_in = tmp_path / "py-spy"
    stand_in.write_text(f"#!/bin/sh\n{script}\n")
    stand_in.chmod(0o755)
    monkeypatch.setattr(pyspy, "binary", lambda: str(stand_in))
    monkeypatch.setattr(pyspy, "TIMEOUT_SECONDS", 1)
    with pytest.raises(error, match=message) as caught:
        pyspy.dump(os.getpid(), HostRoot())
    assert "secret" not in str(caught.value)
