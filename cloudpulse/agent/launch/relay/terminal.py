"""The pty that stands in for the job's terminal, kept like the real one in its size, its modes and its keys."""

import fcntl
import os
import select
import termios
from contextlib import suppress

OFLAG, LFLAG = 1, 3


def pty_like(terminal: int) -> tuple[int, int]:
    master, slave = os.openpty()
    modes = termios.tcgetattr(terminal)
    modes[OFLAG] &= ~termios.OPOST  # The real terminal turns \n into \r\n; twice would double the \r.
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    copy_size(terminal, slave)
    return master, slave


def copy_size(real: int, pty: int) -> bool:
    """Give the pty the real terminal's size, and tell whether that changed it."""
    size, old = (fcntl.ioctl(fd, termios.TIOCGWINSZ, bytes(8)) for fd in (real, pty))
    if size != old:
        fcntl.ioctl(pty, termios.TIOCSWINSZ, size)
    return size != old


def in_background(terminal: int) -> bool:
    try:
        return os.tcgetpgrp(terminal) not in (0, os.getpgrp())
    except OSError:
        return False  # Job control applies only to the controlling terminal.


def awaits_a_key(pty_name: str) -> bool:
    """Linux fails even an empty non-blocking read while another process waits in a read of the terminal."""
    fd = os.open(pty_name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        # On a busy machine, the reader may not have woken yet for the last key.
        if not select.select([fd], [], [], 0)[0]:
            os.read(fd, 0)
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False


class Terminal:
    def __init__(self, pty: int, real: int, pty_name: str) -> None:
        self.pty, self.real, self.pty_name = pty, real, pty_name
        self.wants_keys = False
        self.modes = termios.tcgetattr(pty)
        self.real_opost = termios.tcgetattr(real)[OFLAG] & termios.OPOST

    def pass_on_modes(self) -> None:
        """curses sets the keyboard's mode through stdout, but the keys come from the real terminal."""
        with suppress(termios.error):
            modes = termios.tcgetattr(self.pty)
            if modes == self.modes:
                return
            if modes[OFLAG] & termios.OPOST:
                modes[OFLAG] &= ~termios.OPOST
                termios.tcsetattr(self.pty, termios.TCSANOW, modes)
            self.modes = list(modes)
            self.wants_keys = not modes[LFLAG] & termios.ICANON
            if not in_background(self.real):
                modes[OFLAG] |= self.real_opost
                termios.tcsetattr(self.real, termios.TCSANOW, modes)

    def pass_on_keys(self) -> None:
        """less and more read keys from stderr's terminal. At any other time, keys are left for stdin."""
        if not self.wants_keys or in_background(self.real):
            return
        with suppress(OSError):
            if select.select([self.real], [], [], 0)[0] and awaits_a_key(self.pty_name):
                # One byte at a time, since what follows a "q" is not the pager's.
                os.write(self.pty, os.read(self.real, 1))
