"""Carries a launched job's output to its real destination, and a copy to the recorder.

The job blocks or dies if this does, so it is a process of its own that outlives the recorder, never waits
for it, and imports next to nothing. `link` is the recorder's end, and all the rest runs in the relay.
"""
