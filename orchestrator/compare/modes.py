"""How a sample spends its budget, in each mode."""

import random
from collections import Counter
from collections.abc import Sequence

from ...agents.members import Member
from ...runs.queries import Queries
from ...runs.rows import Outcome
from ..population import Population
from ..strategy import BestOfN, Choice, Evolution, Strategy
from .terms import Mode

_MOST_UNANSWERED = 4


class Iteration:
    """One chain: each candidate mends or refines the one before."""

    independent = False

    def __init__(self, record: Queries) -> None:
        self._record = record

    def learn(self, outcome: Outcome) -> None:
        pass

    def choose(self, population: Population, members: Sequence[Member]) -> Choice | None:
        if not members:
            return None
        latest = "SELECT id, verdict FROM candidates WHERE stage <> 'agent' ORDER BY id DESC LIMIT 1"
        for last in self._record.query(latest):
            passed = last["verdict"] in ("clean", "review")
            return Choice(members[0].label, "refine" if passed else "repair", (last["id"],))
        return Choice(members[0].label, "explore")


class GivingUp:
    """Ends a sample whose agent died or whose prompt is refused, so that it cannot hold up the rest."""

    def __init__(self, strategy: Strategy, record: Queries) -> None:
        self.independent = strategy.independent
        self._strategy = strategy
        self._earlier = record.query("SELECT coalesce(max(id), 0) AS id FROM attempts")[0]["id"]
        self.endings = Counter[str]()  # Since the last attempt that came to something.

    def learn(self, outcome: Outcome) -> None:
        self._strategy.learn(outcome)
        if outcome.attempt > self._earlier and outcome.move != "tune":
            failed = outcome.ending in ("lost", "unanswered")
            self.endings = self.endings + Counter([outcome.ending]) if failed else Counter()

    def choose(self, population: Population, members: Sequence[Member]) -> Choice | None:
        if self.endings["lost"] or self.endings["unanswered"] >= _MOST_UNANSWERED:
            return None
        return self._strategy.choose(population, members)


def strategy_of(mode: Mode, record: Queries, generator: random.Random) -> GivingUp:
    if mode == "iterative":
        return GivingUp(Iteration(record), record)
    return GivingUp(BestOfN(generator) if mode == "one-shot" else Evolution(generator), record)
