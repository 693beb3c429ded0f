"""The ways of reaching a job's steps, in the order in which they are tried. A new way is one Finder here."""

from __future__ import annotations

from enum import IntEnum

from cloudpulse.attach.destinations import Destinations, Medium
from cloudpulse.attach.files.job_files import JobFiles
from cloudpulse.attach.files.metrics_files import MetricsFiles
from cloudpulse.attach.files.named_log import named_log
from cloudpulse.attach.output import Finder, Output
from cloudpulse.attach.strangers import Strangers
from cloudpulse.host.job import Job

_WAYS_OUT = "Name a file that it logs to with --log FILE, or start it with: cloudpulse run -- COMMAND"


class Tier(IntEnum):
    """A later one costs more to search, and is less sure to count what the user calls a step."""

    WRITTEN = 0
    MEMORY = 1
    VARIABLE = 2


class Routes:
    def __init__(self, job: Job, log: str | None, pattern: str | None, output_fd: int | None) -> None:
        self._job = job
        self._pattern = pattern
        self.is_relayed = output_fd is not None
        self._destinations: Destinations | None = None
        self._strangers: Strangers | None = None
        self._shared: str | None = None
        self._outputs: list[Output] = []
        self._finders: list[tuple[Tier, Finder]]
        self._lacks_last_resorts = self._lacks_keepers = False
        if log is not None:
            self._finders = [(Tier.WRITTEN, named_log(job, log, pattern))]
            return
        self._destinations = ends = Destinations(job)
        self._strangers = Strangers(job, ends, pattern)
        written: list[Finder] = [JobFiles(job, ends, pattern)]
        if output_fd is not None:
            from cloudpulse.attach.relayed import RelayedOutput

            written.insert(0, RelayedOutput(output_fd, pattern))
        if pattern is None:  # A pattern asks for a line of text.
            written.append(MetricsFiles(job))
        self._finders = [(Tier.WRITTEN, finder) for finder in written]
        self._lacks_last_resorts, self._lacks_keepers = True, output_fd is None

    def find(self, dearest: Tier, in_folders: bool) -> list[tuple[Tier, Output]]:
        """The outputs that no earlier call returned, the likeliest first."""
        if ends := self._destinations:
            ends.refresh()
            if self._lacks_keepers and (
                ends.forbidden or any(end.kind is not Medium.FILE for end in ends.found)
            ):
                self._add_keepers(ends)
        found = [
            (tier, output)
            for tier, finder in self._finders_up_to(dearest)
            if in_folders or not isinstance(finder, MetricsFiles)
            for output in finder.find()
        ]
        self._outputs += [output for _, output in found]
        return found

    def is_shared(self, output: Output, now: float) -> bool:
        """Whether another job prints its steps there too. Nothing in a line says whose it is."""
        pid = (
            self._strangers.printing_to(output.channels, now) if self._strangers and output.channels else None
        )
        if pid:
            self._shared = f"Process {pid} also prints steps to {output.description}, so it is not read."
        return pid is not None

    def why_none(self) -> str:
        """Why there is no rate, and what to do."""
        with_text = " or ".join([output.description for output in self._outputs if output.has_text][:2])
        if self._shared:
            return f"{self._shared}\n{self._obstacle(Tier.MEMORY) or _WAYS_OUT}"
        if with_text and self._pattern is not None:
            return f"--pattern has matched no rising number in {with_text}.\nCheck it against a line there."
        if self._destinations and not self._job.root.is_linux and not self.is_relayed:
            return f"A running job's output can be found only on Linux.\n{_WAYS_OUT}"
        if obstacle := self._obstacle(Tier.WRITTEN):
            return obstacle
        last_resort = self._obstacle(Tier.MEMORY) or self._obstacle(Tier.VARIABLE)
        if not self.is_relayed and (dead_end := self._dead_end()):
            return f"{dead_end}\n{last_resort or _WAYS_OUT}"
        if with_text:
            reason = (
                f"No step counter has advanced in {with_text} yet.\n"
                r"If the job prints one, describe it: --pattern 'done (?P<step>\d+)'"
            )
        else:
            reason = (
                "The job has printed nothing yet, which is normal while it starts up.\n"
                "If it is training, Python may be holding back print(): start it with python -u."
            )
        return f"{reason}\n{last_resort}" if last_resort else reason

    def hides_output(self) -> bool:
        """Whether some of what the job prints goes where it cannot be read."""
        return bool(self._shared or self._dead_end() or self._obstacle(Tier.WRITTEN))

    def _add_keepers(self, ends: Destinations) -> None:
        """Those that keep what goes to a pipe or a terminal. They come after the job's own files."""
        from cloudpulse.attach.files.container_log import ContainerLogs
        from cloudpulse.attach.screens.panes import Panes

        self._lacks_keepers = False
        self._finders[1:1] = [
            (Tier.WRITTEN, kind(self._job, ends, self._pattern)) for kind in (Panes, ContainerLogs)
        ]

    def _finders_up_to(self, dearest: Tier) -> list[tuple[Tier, Finder]]:
        # A job whose output can be read never needs the last resorts, nor their weight in memory.
        if self._lacks_last_resorts and dearest is not Tier.WRITTEN:
            from cloudpulse.attach.memory.loop_variable import LoopVariable
            from cloudpulse.attach.memory.printed import PrintedInMemory

            self._lacks_last_resorts = False
            self._finders.append((Tier.MEMORY, PrintedInMemory(self._job, self._pattern)))
            self._finders.append((Tier.VARIABLE, LoopVariable(self._job)))
        return [(tier, finder) for tier, finder in self._finders if tier <= dearest]

    def _obstacle(self, tier: Tier) -> str | None:
        obstacles = (finder.obstacle() for each, finder in self._finders_up_to(tier) if each is tier)
        return next(filter(None, obstacles), None)

    def _dead_end(self) -> str | None:
        for end in self._destinations.found if self._destinations else ():
            if end.kind is not Medium.FILE and not end.is_read:
                stream = "stderr" if end.stream == 2 else "stdout"
                return f"The job's {stream} goes to {end.kind.value}{end.route}, which keeps nothing to read."
        return None
