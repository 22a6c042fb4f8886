"""The scenario file format, and the message schedule of a test."""

import random
import re
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, ByteSize, Field, field_validator, model_validator

from twinseal.config import Settings, case_insensitive
from twinseal.errors import LimitError
from twinseal.keys.public import Scheme
from twinseal_loadtest.load.messages import SyntheticMessage, generate_message

MAX_RECIPIENTS = 100
_MAX_COPIES = 200_000  # each copy stays in memory until the report is written


def _check_size_syntax(size: object) -> object:
    """`ByteSize` ignores whatever follows the part that it can parse, as in "1,000 KB"."""
    if not re.fullmatch(r"\d*\.?\d+\s*[A-Za-z]+", str(size).strip()):
        raise ValueError("give one number with its unit and no comma, such as 4 KB or 1.5 MB")
    return size


_Size = Annotated[ByteSize, BeforeValidator(_check_size_syntax), Field(le=10**10)]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=0)]


class Thresholds(Settings):
    """Upper limits. Counts are of copies: one per recipient."""

    deferred: _Count = 0
    refused: _Count = 0
    duplicated: _Count = 0
    damaged: _Count = 0
    unsealed: _Count = 0
    lost: _Count = 0
    p50_seconds: _Positive | None = None
    p99_seconds: _Positive | None = None
    memory_mb: _Positive | None = None


class Scenario(Settings):
    rate: _Positive
    duration: _Positive
    sizes: dict[_Size, _Positive] = Field(default={ByteSize(4000): 1}, min_length=1)
    concurrency: int = Field(default=8, ge=1, le=256)
    recipients: int = Field(default=1, ge=1, le=MAX_RECIPIENTS)
    seed: int = 0
    schemes: list[Annotated[Scheme, case_insensitive]] = Field(
        default=[Scheme.HYBRID], min_length=1
    )
    seal_at: Annotated[Literal["gateway", "client"], case_insensitive] = "gateway"
    thresholds: Thresholds = Thresholds()

    @field_validator("sizes", mode="wrap")
    @classmethod
    def _check_distinct_sizes(cls, raw_sizes: Any, parse: Callable[[Any], Sized]) -> Sized:
        if len(sizes := parse(raw_sizes)) < len(raw_sizes):
            raise ValueError("it has the same size twice")
        return sizes

    @model_validator(mode="after")
    def _check_copy_limit(self) -> Self:
        if self.rate * self.duration * self.recipients > _MAX_COPIES:
            raise ValueError(f"rate x duration x recipients is past the limit of {_MAX_COPIES:,}")
        return self


class ScheduledMessage(NamedTuple):
    message: SyntheticMessage
    scheme: Scheme
    run: int = 0
    due: float = 0  # seconds from the start of a scenario


@dataclass(frozen=True)
class Load:
    """The parameters of a load test.

    Without `scenario`, each message is sent once the previous one is read or, with `overlaps`,
    sealed.
    """

    schemes: Sequence[Scheme]
    sizes: Sequence[int]
    runs: int
    seal_at: str
    client: str
    thresholds: Thresholds
    timeout: float
    scenario: Scenario | None = None
    replay: Sequence[SyntheticMessage] = ()
    overlaps: bool = False

    def __post_init__(self) -> None:
        copies = len(self.replay or self.sizes) * len(self.schemes) * self.runs
        if not self.scenario and copies > _MAX_COPIES:
            raise LimitError(f"{copies:,} messages are past the limit of {_MAX_COPIES:,} a test")

    @property
    def is_paper_experiment(self) -> bool:
        return not (self.scenario or self.replay)

    @property
    def recipients(self) -> int:
        return self.scenario.recipients if self.scenario else 1

    def build_schedule(self, schemes: Sequence[Scheme]) -> list[ScheduledMessage]:
        if self.scenario:
            return self._build_random_schedule(self.scenario, schemes)
        # Interleave the schemes, so that a transient slowdown does not bias one of them.
        return [
            ScheduledMessage(message, scheme, run)
            for run in range(self.runs)
            for message, scheme in product(
                self.replay or [generate_message(size, run) for size in self.sizes], schemes
            )
        ]

    def _build_random_schedule(
        self, scenario: Scenario, schemes: Sequence[Scheme]
    ) -> list[ScheduledMessage]:
        """Open-loop schedule: send times are uniformly random and independent of deliveries."""
        rng, schedule = random.Random(scenario.seed), []
        total = max(round(scenario.rate * scenario.duration), 1)
        due_times = sorted(rng.uniform(0, scenario.duration) for _ in range(total))
        sizes = rng.choices(list(scenario.sizes), list(scenario.sizes.values()), k=total)
        for number, (due, size) in enumerate(zip(due_times, sizes, strict=True)):
            message = generate_message(int(size), rng.getrandbits(32))
            if self.replay:
                message = self.replay[number % len(self.replay)]
            schedule.append(ScheduledMessage(message, rng.choice(schemes), due=due))
        return schedule
