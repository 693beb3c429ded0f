"""An output that was found, and when it takes the place of the one that the steps are read from.

`silence` is the time since the last step.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from cloudpulse.attach.output import Output
from cloudpulse.attach.routes import Tier
from cloudpulse.model.run import Reading
from cloudpulse.steps.mark import EPOCH

# While the chosen source is silent for longer than this, the others are asked too.
QUIET_SECONDS = 3
# After this long, its text may be waiting in a buffer.
BUFFERED_SECONDS = 10
# A cheaper source takes over once it has advanced at this many polls in a row. Unless it displaces a variable
# they must come this close together: a buffer that is flushed now and then would show a slow job as stalled.
POLLS_TO_DISPLACE = 3
PROMPT_SECONDS = 5
# Any other takes over once it has advanced at this many polls since the chosen one did.
POLLS_TO_TAKE_OVER = 5
# One that may count an evaluation, or counts only epochs, waits this long for the steps to go on.
EVALUATION_SECONDS = 60


@dataclass(eq=False)
class FoundOutput:
    tier: Tier
    output: Output
    # Its readings, and the polls that brought them, that count towards its turn.
    readings: list[Reading] = field(default_factory=list)
    advances: int = 0
    # As of the previous poll. None if that passed it over, so that what it shows next may be old.
    aside_marks: int | None = None

    def is_worth_asking(self, chosen: FoundOutput | None, silence: float) -> bool:
        if chosen is None or self.tier < chosen.tier or self._is_sibling_of(chosen):
            return True
        # A variable would take over between any two lines of a job that prints seldom.
        may_take_over = self.tier is not Tier.VARIABLE or chosen.tier is Tier.VARIABLE
        return may_take_over and silence > QUIET_SECONDS

    def advance(self, readings: list[Reading], chosen: FoundOutput | None) -> None:
        if chosen and self.tier < chosen.tier:
            is_late = self.readings and readings[-1].time - self.readings[-1].time > PROMPT_SECONDS
            self.advances = 1 if is_late and chosen.tier is not Tier.VARIABLE else self.advances + 1
            self.readings = readings
        else:
            self.readings, self.advances = self.readings + readings, self.advances + 1

    def takes_over(
        self, chosen: FoundOutput | None, silence: float, evaluating: bool, is_relayed: bool
    ) -> bool:
        if chosen is None:
            return len(self.readings) > 1
        if self.output.unit == EPOCH != chosen.output.unit:  # Epochs would look like a slowdown.
            return silence > EVALUATION_SECONDS and not evaluating
        if self.tier < chosen.tier:
            return self.advances >= POLLS_TO_DISPLACE or silence > BUFFERED_SECONDS
        may_be_evaluation = self._is_sibling_of(chosen) and (self.output.writers or is_relayed)
        return self.advances >= POLLS_TO_TAKE_OVER and not (
            may_be_evaluation and silence < EVALUATION_SECONDS
        )

    def _is_sibling_of(self, chosen: FoundOutput) -> bool:
        """A process may print its steps on stdout and draw its evaluation's bar on stderr."""
        return (chosen.tier, chosen.output.writers[:1]) == (self.tier, self.output.writers[:1])
