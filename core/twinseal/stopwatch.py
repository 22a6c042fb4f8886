"""Per-message step timing. It has no slow imports, because the CLI loads it."""

from collections.abc import Callable
from enum import StrEnum
from time import perf_counter


class Step(StrEnum):
    LOOKUP = "lookup"  # also counted in KEY_EXCHANGE
    KEY_EXCHANGE = "key_exchange"
    ENCRYPT = "encrypt"
    DECRYPT = "decrypt"
    SIGN = "sign"
    VERIFY = "verify"


class Stopwatch:
    """Time spent in each `Step`, summed over threads. I/O and base64 are not counted."""

    def __init__(self) -> None:
        self.scheme = ""  # of the weakest stanza
        self.size = 0  # signed bytes
        self._samples: list[tuple[Step, float]] = []  # list.append is thread-safe

    def measure_call[*Arguments, Result](
        self, step: Step, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        start = perf_counter()
        result = function(*arguments)
        self._samples.append((step, perf_counter() - start))
        return result

    def copy(self) -> Stopwatch:
        """Copy the samples so far, for each outgoing message that shared one lookup."""
        other = Stopwatch()
        other._samples = self._samples.copy()
        return other

    def get_durations(self) -> dict[Step, float]:
        totals: dict[Step, float] = {}
        for step, seconds in self._samples:
            totals[step] = totals.get(step, 0) + seconds
        if Step.LOOKUP in totals:
            totals[Step.KEY_EXCHANGE] = totals.get(Step.KEY_EXCHANGE, 0) + totals[Step.LOOKUP]
        return totals
