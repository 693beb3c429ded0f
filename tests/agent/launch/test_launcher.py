"""The launcher, on real processes, pipes and terminals."""

import fcntl
import os
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios
import time
import tty
from contextlib import suppress

import psutil
import pytest

from cloudpulse.agent.launch.relay.copies import CLUES
from cloudpulse.agent.launch.relay.stream import write_all
from cloudpulse.agent.launch.relay.terminal import awaits_a_key
from cloudpulse.agent.launch.signal_forwarding import EXPIRY_SECONDS
from cloudpulse.attach.files import flood
from cloudpulse.attach.relay_format import AFTER_LOSS

# A recorder in miniature. It saves the copies that it got, and says $SAY when the job's output has "cue".
DRIVER = """
import os, sys, time
from cloudpulse.agent.launch.launcher import exit_like, launch
from cloudpulse.model.errors import CloudPulseError
try:
    job = launch(sys.argv[1:])
except CloudPulseError as error:
    print(error, file=sys.stderr)
    sys.exit(error.exit_status)
copies = []
def read():
    while job.output_fd is not None:
        try:
            copies.append(os.read(job.output_fd, 65536))
        except BlockingIOError:
            return
while job.poll() is None:
    read()
    if "SAY" in os.environ and any(b"cue" in copy for copy in copies):
        job.say(os.environ.pop("SAY"))
    time.sleep(0.02)
status = job.wait()
read()
if "REPORT" in os.environ:
    job.say(os.environ["REPORT"])
with open("copies", "w") as file:
    file.write("\\n".join(copy.hex() for copy in copies))
exit_like(status)
"""
# Counts a signal, and prints the count well after a duplicate would have come.
COUNTER = """
got = []
signal.signal({number}, lambda *_: got.append(1))
print("ready", flush=True)
while not got: time.sleep(0.01)
time.sleep(0.5)
print("got", len(got), "signal")
"""
# Writes more than any buffer holds, once the file "go" exists.
SURVIVOR = """
print("recorder", os.getppid(), "ready", flush=True)
while not os.path.exists("go"): time.sleep(0.01)
for _ in range(3000): print("x" * 99)
print("survived", flush=True)
"""
PATIENCE_SECONDS = 30


def recorded(code):
    return [sys.executable, "driver.py", sys.executable, "-S", "-c", f"import os, signal, sys, time\n{code}"]


def run(code, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run(recorded(code), timeout=PATIENCE_SECONDS, **options)


def copies(folder):
    datagrams = [bytes.fromhex(line) for line in (folder / "copies").read_text().split()]
    return [(*struct.unpack_from("=dB", datagram), datagram[9:]) for datagram in datagrams]


class Session:
    """A process that leads a session, on a terminal of 100 x 30 or on a pipe."""

    def __init__(self, command, terminal):
        self.fd, theirs = os.openpty() if terminal else os.pipe()
        if terminal:
            self.resize(100, 30)
        self.process = subprocess.Popen(
            command,
            stdin=theirs if terminal else subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: self.prepare(terminal),
        )
        os.close(theirs)
        self.unread = b""

    @staticmethod
    def prepare(terminal):
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTSTP):
            signal.signal(number, signal.SIG_DFL)
        if terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    def resize(self, columns, rows):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, text):
        """Return what came before the text."""
        while text.encode() not in self.unread:
            assert select.select([self.fd], [], [], PATIENCE_SECONDS)[0], self.unread[-500:]
            data = os.read(self.fd, 65536)
            assert data, self.unread[-500:]
            self.unread += data
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()


@pytest.fixture(autouse=True)
def driver(tmp_path, monkeypatch):
    (tmp_path / "driver.py").write_text(DRIVER)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    sessions = []

    def start(command, terminal=True):
        sessions.append(Session(command, terminal))
        return sessions[-1]

    yield start
    for session in sessions:
        os.close(session.fd)
        if session.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(session.process.pid, signal.SIGKILL)
        session.process.wait()


@pytest.fixture
def at_shell(start, tmp_path):
    def at_shell(code):
        (tmp_path / "job").write_text(f"exec {shlex.join(recorded(code))}")
        shell = start(["env", "PS1=prompt>", "HISTFILE=", "bash", "--norc", "--noediting", "-i"])
        shell.expect("prompt>")
        shell.type("sh job\n")
        shell.expect("sh job\r\n")
        return shell

    return at_shell


@pytest.fixture(params=["at a shell", "leading the session"])
def on_terminal(request, start, at_shell):
    return at_shell if request.param == "at a shell" else lambda code: start(recorded(code))


def test_pipes_stay_apart_and_are_copied_with_their_time(tmp_path):
    began = time.time()
    done = run("print(input(), os.isatty(1)); os.write(2, b'\\xff\\r'); sys.exit(7)", input=b"hello\n")
    assert (done.returncode, done.stdout, done.stderr) == (7, b"hello False\n", b"\xff\r")
    found = copies(tmp_path)
    assert [b"".join(data for _, number, data in found if number == n) for n in (1, 2)] == [
        done.stdout,
        done.stderr,
    ]
    assert all(began <= at <= time.time() for at, _, _ in found)


def test_a_shared_pipe_keeps_its_order_and_the_copy_keeps_the_end_of_a_flood(tmp_path):
    done = run("for n in range(50000): os.write(1 + n % 2, b'%d\\n' % n)", stderr=subprocess.STDOUT)
    assert done.stdout == b"".join(b"%d\n" % n for n in range(50000))
    assert copies(tmp_path)[-1][2].endswith(b"49999\n")


@pytest.mark.parametrize("noise", [b"x", b"a warning\n"])
def test_the_copy_keeps_a_step_from_the_middle_of_a_flood_and_says_what_it_left_out(tmp_path, noise):
    run(f"noise = {noise!r} * 50000; os.write(1, noise + b' step 12 of 90\\n' + noise)")
    assert any(b"step 12 of 90\n" in text for _, _, text in copies(tmp_path))
    assert any(number & AFTER_LOSS for _, number, _ in copies(tmp_path))


def test_a_file_stays_that_file_and_the_report_starts_on_its_own_line(tmp_path, monkeypatch):
    monkeypatch.setenv("REPORT", "report")
    with open("log", "wb") as log:
        run("print(os.fstat(1).st_ino, end='')", stdout=log, stderr=log)
    assert (tmp_path / "log").read_text().split() == [str(os.stat("log").st_ino), "report"]
    assert copies(tmp_path) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_ends_by_the_signal_that_ended_the_job(number):
    assert run(f"os.kill(os.getpid(), {int(number)})").returncode == -number


def test_a_reader_that_leaves_gives_the_job_sigpipe():
    with subprocess.Popen([sys.executable, "driver.py", "yes"], stdout=subprocess.PIPE) as recorder:
        assert recorder.stdout.readline() == b"y\n"
        recorder.stdout.close()
        assert recorder.wait(PATIENCE_SECONDS) == -signal.SIGPIPE


def test_ignored_signals_open_files_and_the_environment_pass_through():
    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    job = ["sh", "-c", "kill -HUP $$; env; ls /dev/fd/"]
    with open(os.devnull) as extra:
        options = {"env": {"PATH": os.defpath}, "pass_fds": [extra.fileno()], "preexec_fn": nohup}
        alone = subprocess.check_output(job, **options)
        assert subprocess.check_output([sys.executable, "driver.py", *job], **options) == alone


@pytest.mark.parametrize("closed", [True, False])
def test_a_closed_or_broken_stderr_changes_nothing(closed, monkeypatch):
    monkeypatch.setenv("REPORT", "report")
    reader, writer = os.pipe()
    os.close(reader)
    done = run(
        "print(sys.stderr is None)", stderr=writer, preexec_fn=(lambda: os.close(2)) if closed else None
    )
    os.close(writer)
    assert (done.returncode, done.stdout) == (0, f"{closed}\n".encode())


@pytest.mark.parametrize(
    ("program", "status", "reason"),
    [
        ("no-such-program", 127, "command not found"),
        ("python train.py", 127, "Leave out the quotes"),
        ("./driver.py", 126, "not executable"),
        ("driver.py", 127, "not on your PATH"),
        ("/", 126, "is a folder"),
        ("A=1", 2, "Set A before"),
    ],
)
def test_a_command_that_cannot_start_is_one_clear_line_and_a_shells_status(program, status, reason):
    done = subprocess.run([sys.executable, "driver.py", program], capture_output=True, text=True)
    assert (done.returncode, reason in done.stderr, done.stderr.count("\n")) == (status, True, 1)


@pytest.mark.parametrize("program", ["./train", "train"])
def test_a_script_with_no_first_line_for_its_interpreter_runs(tmp_path, monkeypatch, program):
    (tmp_path / "train").write_text('echo "$1"; exit 3')
    (tmp_path / "train").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    done = subprocess.run([sys.executable, "driver.py", program, "a b"], capture_output=True)
    assert (done.returncode, done.stdout) == (3, b"a b\n")


def test_the_status_is_kept_where_children_are_not_waited_for():
    done = run("sys.exit(5)", preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert done.returncode == 5


def test_the_job_starts_though_the_relay_does_not(tmp_path):
    (tmp_path / "driver.py").write_text(f"import sys; sys.executable = '/bin/false'{DRIVER}")
    done = run("print('trained')")
    assert (done.returncode, done.stdout, b"Cannot relay" in done.stderr) == (0, b"trained\n", True)


def test_a_child_left_behind_is_not_waited_for_and_keeps_its_output(start, tmp_path):
    session = start(recorded(f"if os.fork(): sys.exit(3)\n{SURVIVOR}"), terminal=False)
    assert session.process.wait(PATIENCE_SECONDS) == 3
    (tmp_path / "go").touch()
    assert session.expect("survived").count("x") == 3000 * 99


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGINT, signal.SIGXCPU, signal.SIGABRT, signal.NSIG - 1]
)
def test_a_signal_reaches_the_job_once_and_the_recorder_lives_to_report(start, send, number, monkeypatch):
    monkeypatch.setenv("REPORT", "report")
    session = start(recorded(COUNTER.format(number=int(number))), terminal=False)
    session.expect("ready\n")
    send(session.process.pid, number)
    assert session.expect("report") == "got 1 signal\n"
    assert session.process.wait() == 0


def relay_of(session):
    return next(
        child for child in psutil.Process(session.process.pid).children() if "relay.py" in child.cmdline()
    )


def test_a_signal_to_the_group_is_not_doubled_by_a_late_relay(start):
    session = start(
        recorded(COUNTER.format(number=int(signal.SIGTERM)).replace("0.5", "1.5")), terminal=False
    )
    session.expect("ready\n")
    relay_of(session).suspend()
    os.killpg(session.process.pid, signal.SIGTERM)
    time.sleep(0.5)
    relay_of(session).resume()
    assert session.expect(" signal") == "got 1"


def test_a_signal_that_only_the_relay_got_does_not_swallow_a_later_one(start):
    session = start(recorded(COUNTER.format(number=int(signal.SIGTERM))), terminal=False)
    session.expect("ready\n")
    relay_of(session).terminate()
    time.sleep(3 * EXPIRY_SECONDS)
    session.process.terminate()
    assert session.expect(" signal") == "got 1"


@pytest.mark.parametrize("where", ["a pipe", "a file"])
def test_a_message_waits_for_the_end_of_the_jobs_line(where, tmp_path, monkeypatch):
    monkeypatch.setenv("SAY", "Slowdown")
    code = "os.write(2, b'{1, '); print('cue', flush=True); time.sleep(1.5); os.write(2, b'2}\\n'); time.sleep(1)"
    with open("log", "wb") as log:
        done = run(f"{code}; os.write(2, b'end')", stderr=log if where == "a file" else subprocess.PIPE)
    lines = (done.stderr or (tmp_path / "log").read_bytes()).splitlines()
    assert sorted(lines) == [b"Slowdown", b"end", b"{1, 2}"]


def test_lines_go_into_a_pipe_in_pieces_that_no_other_writer_can_split(monkeypatch):
    writes = []
    monkeypatch.setattr(os, "write", lambda _, data: writes.append(data) or len(data))
    write_all(1, text := b"step 1 loss 0.5\n" * 3000 + b"x" * 9000 + b"\nrest")
    monkeypatch.undo()
    assert b"".join(writes) == text
    assert all(len(each) <= select.PIPE_BUF and each.endswith(b"\n") for each in writes[:-2])


def test_a_terminal_stays_a_terminal_of_the_same_size(on_terminal):
    terminal = on_terminal(
        "print(*map(os.isatty, (0, 1, 2)), *os.get_terminal_size(1))\n"
        "def look(*_): os.get_terminal_size(1) == (61, 17) and sys.exit('resized')\n"
        "signal.signal(signal.SIGWINCH, look)\n"
        "print('ready'); time.sleep(60)"
    )
    assert terminal.expect("ready") == "True True True 100 30\r\n"
    terminal.resize(61, 17)
    assert terminal.expect("resized") == "\r\n"


def test_input_getpass_pdb_and_raw_mode_work(on_terminal):
    terminal = on_terminal(
        "import getpass, tty\n"
        "print(input('name?').upper(), len(getpass.getpass('secret?')))\n"
        "breakpoint()\n"
        "tty.setraw(0); print('key?', flush=True); print(os.read(0, 1))"
    )
    terminal.expect("name?")
    terminal.type("abc\n")
    terminal.expect("secret?")
    terminal.type("hidden\n")
    assert "hidden" not in terminal.expect("ABC 6")
    terminal.expect("(Pdb)")
    terminal.type("p 6 * 7\nc\n")
    assert "42" in terminal.expect("key?")
    terminal.type("\x03")
    terminal.expect("b'\\x03'")


def test_a_mode_set_through_stdout_reaches_the_keyboard_as_curses_expects(on_terminal):
    terminal = on_terminal("import tty; tty.setcbreak(1); print('key?'); print(os.read(0, 1), 'read')")
    terminal.expect("key?")
    terminal.type("q")
    assert terminal.expect("read").strip() == "b'q'"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows that a terminal has a reader")
def test_a_pager_gets_its_keys_through_stderr_and_leaves_the_rest(on_terminal):
    terminal = on_terminal(
        "import tty; tty.setcbreak(2); print('key?'); print(os.read(2, 1), 'read'); print(os.read(0, 1))"
    )
    terminal.expect("key?")
    terminal.type("qz")
    assert terminal.expect("read").strip() == "b'q'"
    terminal.expect("b'z'")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows that a terminal has a reader")
def test_a_reader_that_has_yet_to_wake_for_its_key_awaits_no_other():
    master, slave = os.openpty()
    tty.setcbreak(slave)
    with open(master, "wb", buffering=0) as keyboard, open(slave) as terminal:
        for _ in range(20):
            with subprocess.Popen(["head", "-c1"], stdin=terminal, stdout=subprocess.DEVNULL) as reader:
                while not awaits_a_key(os.ttyname(slave)):
                    time.sleep(0.001)
                keyboard.write(b"q")
                waits_again = awaits_a_key(os.ttyname(slave))
                reader.wait(PATIENCE_SECONDS)
            assert not waits_again


def test_ctrl_c_reaches_the_job_once(on_terminal, monkeypatch):
    monkeypatch.setenv("REPORT", "report")
    terminal = on_terminal(COUNTER.format(number=int(signal.SIGINT)))
    terminal.expect("ready")
    terminal.type("\x03")
    assert "got 1 signal" in terminal.expect("report")


def test_ctrl_z_and_fg_work(at_shell):
    shell = at_shell("print(os.getpid(), 'ready'); sys.exit(int(input()))")
    job = psutil.Process(int(shell.expect("ready")))
    shell.type("\x1a")
    assert "Stopped" in shell.expect("prompt>")
    while job.status() != psutil.STATUS_STOPPED:  # Until its turn on a CPU, it is still reading keys.
        time.sleep(0.01)
    shell.type("fg; echo status $?.\n")
    shell.expect("sh job")
    shell.type("9\n")
    shell.expect("status 9.")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("place", ["pipe", "shell", "session"])
def test_the_job_outlives_a_killed_or_frozen_recorder(start, at_shell, place, number, tmp_path):
    if place == "session" and sys.platform != "linux":
        pytest.skip("only Linux lets the job take over the session's terminal")
    session = at_shell(SURVIVOR) if place == "shell" else start(recorded(SURVIVOR), place == "session")
    recorder = int(session.expect(" ready").split()[-1])
    os.kill(recorder, number)
    time.sleep(0.2)
    (tmp_path / "go").touch()
    assert session.expect("survived").count("x" * 99) == 3000
    if number == signal.SIGSTOP:
        os.kill(recorder, signal.SIGKILL)


def test_a_message_goes_above_the_progress_bar(start, monkeypatch):
    monkeypatch.setenv("SAY", "Slowdown")
    terminal = start(recorded("os.write(2, b'\\r1/9\\r2/9 cue'); input()"))
    terminal.expect("cue")
    assert terminal.expect("cue") == "\r\x1b[KSlowdown\r\n2/9 "


def test_the_relay_saves_from_a_flood_what_a_log_is_searched_for():
    assert CLUES == flood.COMMON_CLUES


def test_the_relay_loads_next_to_nothing():
    code = "import sys; sys.path += sys.argv[1:]; import cloudpulse.agent.launch.relay.program; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", code, *sys.path], text=True).split()
    assert {"typing", "re", "threading", "dataclasses"}.isdisjoint(loaded)
