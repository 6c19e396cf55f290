"""All that the gate learned of one candidate."""

from typing import Any, Literal

from pydantic import Field

from .finding import Coverage, Finding, Verdict, verdict_of
from .measurement import Measurement
from .record import Record

Stage = Literal["agent", "build", "analysis", "device"]


class Duel(Record):
    """Timed in pairs with the best of that moment, which stands as the measurement's baseline."""

    against: int
    measurement: Measurement


class Evaluation(Record):
    stage: Stage  # The last one reached.
    findings: tuple[Finding, ...] = ()
    plan_hash: str | None = None
    techniques: tuple[str, ...] = ()
    knobs: dict[str, list[Any]] = Field(default_factory=dict)  # The value in force comes first.
    analyzed: tuple[Coverage, ...] = ()  # For each scored row.
    covered: tuple[str, ...] = ()  # What the analyzers say they covered, shape by shape.
    measurement: Measurement | None = None
    duel: Duel | None = None
    profile: str = ""
    device_s: float = 0.0
    sandbox: str | None = None
    seed: int | None = None  # Replays the inputs. Never shown to an agent.
    contract_hash: str | None = None  # Of the contract that it was judged under.
    unanalyzed: bool = False  # It could not be traced, so it has no Plan and ran whole. A finding says why.

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings)

    @property
    def admitted(self) -> bool:
        """Whether it was timed and nothing spoke against it. `incomplete` is timed only by contract."""
        return self.measurement is not None and self.verdict != "error"
