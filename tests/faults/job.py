"""A job that sleeps between steps at 20 it/s, by the clock, and prints them in the way that its argument names.

A file `slow` in its folder makes it five times slower, and a file `now` sets off its mishap.
"""

import itertools
import os
import sys
import time

RATE = 20
FLOOD_SECONDS = 6
# A step of a flood writes from one of these to all, which makes 2 to 100 MB a second.
PIECE_BYTES = 100_000
FLOOD_PIECES = 50


def steps(first=1):
    due = time.monotonic()
    for step in itertools.count(first):
        due += (5 if os.path.exists("slow") else 1) / RATE
        # It makes up for a busy machine's delays, but not for having been stopped.
        due = due if time.monotonic() - due < 3 else time.monotonic()
        time.sleep(max(due - time.monotonic(), 0))
        yield step


def say(step, before=b""):
    os.write(1, before + b"step %d loss 0.5\n" % step)


def until_now():
    for step in steps():
        say(step)
        if os.path.exists("now"):
            break
    return step


def plain(first="1"):
    for step in steps(int(first)):
        say(step)


def resets():
    until_now()
    plain()


def execs():
    os.execv(sys.executable, [sys.executable, "-S", __file__, "plain", str(until_now() + 1)])


def exits():
    until_now()


def floods(filler):
    """In the first half of each step. A write holds up any other to its file, so a slow disk gets less."""
    noise = {"lines": b"WARNING shard 17 is cold, reading it again\n", "endless": b"x"}[filler]
    noise *= PIECE_BYTES // len(noise)
    counting = steps(until_now() + 1)
    for step in itertools.islice(counting, FLOOD_SECONDS * RATE):
        say(step, b" " if filler == "endless" else b"")
        until = time.monotonic() + 0.5 / RATE
        for _ in range(FLOOD_PIECES):
            os.write(1, noise)
            if time.monotonic() > until:
                break
    open("flooded", "w").close()
    for step in counting:
        say(step, b"\n")


def chatters():
    for step in steps(until_now() + 1):
        say(step, b"queue 3 took 0.2 s, 17 items left of 90\n" * 250)


def garbles():
    for step in steps():
        say(step, bytes(range(128, 256)) + b"\xff\xfe\0\x1b[\n\xc3 ")


def tempts():
    for step in steps():
        say(step, b"a" * 2000 + b"!\n" if os.path.exists("now") else b"")


def has_history():
    """An hour and a half at its usual pace, as a bar."""
    draw = "\r 10%|#         | {}/9000000 [{}:{:02}:{:02}<9:00:00, 20.00it/s]".format
    for step in itertools.chain(range(2, 108_001, 2), steps(108_001)):
        seconds = step // RATE
        os.write(1, draw(step, seconds // 3600, seconds // 60 % 60, seconds % 60).encode())
        if step == 108_000:
            open("ready", "w").close()


def prepares():
    from tqdm import tqdm

    for _ in tqdm(itertools.islice(steps(), 9 * RATE), total=9 * RATE, unit_scale=50):
        pass
    for _ in tqdm(steps(), total=100_000):
        pass


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
