"""How the recorder and the relay talk. The launcher starts it as

    python -I -S relay.py CONTROL COPIES WITNESS STDERR [NUMBER,SOURCE,DESTINATION,PTY_NAME ...]

CONTROL  a stream socket. Requests are a letter, a body and a NUL; the relay answers SYNC with one byte.
COPIES   a datagram socket. `attach/relay_format.py` has its format.
WITNESS  a pipe that gets the number of each signal that reaches the relay.
"""

import signal

# LAST asks for the end of the output again, with nothing left out.
JOB_PID, SAY, SYNC, LAST = b"p", b"t", b"s", b"l"
# A process's own faults. Nobody can go on from one, so they get no handler.
FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
# Every other signal that would end a process by default, and can be caught. A job may handle any of them.
JOB_SIGNALS = signal.valid_signals() - FAULTS - {
    *(signal.SIGKILL, signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT),
    *(signal.SIGCHLD, signal.SIGURG, signal.SIGWINCH, signal.SIGPIPE, signal.SIGXFSZ),
}  # fmt: skip
# The recorder sends this to learn that the relay has reported all the signals before it.
ROLL_CALL = signal.SIGURG
