"""Which clusters of a large grid run, and what they tell of the rest."""

import math
from typing import NamedTuple

import numpy as np

from .lanes import grouped
from .launch import LaunchState
from .survey import Survey
from .tally import Tally, Usage

_NEARLY_AS_LONG = 0.99
_MAX_WAYS, _MAX_PAIRS = 8, 2
# The survey may take working CTAs for idle. These places do not fall in step with a grid's rows.
_OF_THE_IDLE = 0.146, 0.382, 0.618, 0.854, 0.528


class Written(NamedTuple):
    """The bytes that a launch writes to each buffer, if each cluster does what its kind's samples do."""

    least: np.ndarray
    most: np.ndarray


class Priced(NamedTuple):
    """The part of a launch that its counters come from."""

    tally: Tally
    usage: Usage
    scale: float  # From the tally to the whole grid.
    efforts: np.ndarray  # The warp instructions of each CTA of the grid that works, or of evenly spaced ones.
    stands_for: float = 1.0  # How many CTAs each of those stands for.

    @classmethod
    def of_all(cls, launch: LaunchState) -> "Priced":
        usage, shape = launch.usage(), launch.shape
        efforts = usage.by_warp.reshape(len(usage.clusters), shape.cluster_ctas, -1).sum(axis=2)
        efforts = efforts[usage.works] if usage.works.any() else efforts
        if "takes clusters" in launch.program.features:
            return cls(launch.tally, usage, 1.0, np.array([efforts.sum() / shape.ctas]), shape.ctas)
        return cls(launch.tally, usage, 1.0, _evened(launch, efforts))

    @classmethod
    def of_sample(cls, launch: LaunchState, efforts: np.ndarray) -> "Priced":
        usage, shape = launch.usage(), launch.shape
        if not efforts.any():
            each = np.array([usage.effort.mean() / shape.cluster_ctas])
            return cls(launch.tally.snapshot(), usage, shape.clusters / len(usage.clusters), each, shape.ctas)
        stands_for = shape.clusters / len(efforts)
        scale = efforts.sum() * stands_for / usage.effort[usage.works].sum()
        return cls(launch.tally.snapshot(), usage, scale, _evened(launch, efforts[efforts > 0]), stands_for)

    def longer_than_timed(self, launch: LaunchState) -> tuple[int, int] | None:
        """The cluster and the rank of a CTA that ran, if the timed one cannot stand for it."""
        usage, shape = self.usage, launch.shape
        efforts = usage.by_warp.reshape(len(usage.clusters), shape.cluster_ctas, -1).sum(axis=2)
        efforts = efforts * usage.works[:, None]
        timed = efforts[0, launch.trace.start // shape.cta_lanes]
        if 3 * timed >= efforts.max() or (timed and _shares_work(launch)):
            return None
        position, rank = divmod(int(efforts.argmax()), shape.cluster_ctas)
        return usage.clusters.item(position), rank


def _shares_work(launch: LaunchState) -> bool:
    """Where CTAs take tickets or wait for each other, what each executes is an accident of the schedule."""
    return launch.communicates and any(op.repeats and op.loads != "shared" for op in launch.program.ops)


def _evened(launch: LaunchState, efforts: np.ndarray) -> np.ndarray:
    return np.full(efforts.size, efforts.mean()) if _shares_work(launch) else efforts.ravel()


class Sample:
    def __init__(self, launch: LaunchState) -> None:
        self._launch, self.survey = launch, Survey(launch, located=launch.may_sample)
        self._effort, self._storing = self.survey.effort.sum(axis=1), self.survey.stores > 0
        if not self._storing.any():
            self._storing = ~self._storing
        self._repeating = np.zeros(0, np.int64)

    @property
    def has_idle_clusters(self) -> bool:
        return not self._storing.all()

    def longest(self) -> tuple[int, int]:
        """The cluster and the rank of the CTA to time."""
        effort = self._effort * self._storing
        position = int(np.where(effort >= _NEARLY_AS_LONG * effort.max(), self.survey.stores, -1).argmax())
        ranks = self.survey.effort[position]
        return self.survey.clusters.item(position), int((ranks >= ranks.max() / 2).argmax())

    def priced(self) -> list[int]:
        """Clusters that stand for the grid's work. Neither a seed nor CTAs that do nothing move them."""
        chosen = [*self._by_effort(self._storing, (0.3, 0.7)), *self._by_effort(~self._storing, _OF_THE_IDLE)]
        return self.survey.clusters[chosen].tolist()

    def suspects(self, rng: np.random.Generator) -> list[int]:
        """The last cluster, pairs that may share an address, and one for each path not yet taken."""
        survey, chosen = self.survey, [len(self.survey.clusters) - 1]
        pairs, self._repeating = survey.neighbours()
        chosen += pairs[rng.integers(len(pairs), size=_MAX_PAIRS)].ravel().tolist() if len(pairs) else []
        seen = np.isin(survey.clusters, self._launch.started)
        seen[chosen] = True
        ways = []
        for takers in survey.ways():
            if len(ways) < _MAX_WAYS and not seen[takers].any():
                ways.append(rng.choice(takers))
                seen[ways[-1]] = True
        ordered = survey.clusters[chosen[1:3] + ways + chosen[3:]].tolist()
        return [self._launch.shape.clusters - 1, *ordered]

    def others(self, rng: np.random.Generator, count: int) -> list[int]:
        """The grid's corners, taking turns with clusters at random."""
        x, y, z = self._launch.shape.cluster_grid
        corners = dict.fromkeys(
            (k * y + j) * x + i for k in (0, z - 1) for j in (0, y - 1) for i in (0, x - 1)
        )
        drawn = rng.integers(x * y * z, size=count + len(corners)).tolist()
        return [one for pair in zip(drawn, corners, strict=False) for one in pair] + drawn[len(corners) :]

    def stretches(self, share: float) -> list[int]:
        """At the same places in every grid, since most kernels read what lies at their own place."""
        clusters = self._launch.shape.clusters
        place = np.random.default_rng(abs(self._launch.conditions.seed)).random() * (1 - share)
        spans = (place, place + share), (1 - share, 1)
        ranges = (range(int(start * clusters), math.ceil(stop * clusters)) for start, stop in spans if share)
        return [cluster for each in ranges for cluster in each if cluster < clusters]

    def efforts(self) -> np.ndarray:
        """The warp instructions of each surveyed CTA, by those that have run. An idle one has none."""
        usage, efforts = self._launch.usage(), np.zeros_like(self.survey.effort)
        positions = self._positions(usage.clusters)
        for kind in (self._storing, ~self._storing):
            if (alike := kind[positions] & usage.works).any():
                ratio = usage.effort[alike].sum() / self._effort[positions[alike]].sum()
                efforts[kind] = ratio * self.survey.effort[kind]
        return efforts

    def written(self) -> Written:
        usage, survey = self._launch.usage(), self.survey
        positions, stands_for = (
            self._positions(usage.clusters),
            self._launch.shape.clusters / len(survey.clusters),
        )
        least, most = np.zeros((2, usage.written.shape[1]))
        for_a_store = usage.written / np.maximum(survey.stores[positions], 1)[:, None]
        counted = np.ones(len(survey.clusters), bool)
        counted[self._repeating] = False
        for kind, rows in grouped(survey.kinds):
            if len(alike := usage.written[survey.kinds[positions] == kind]):
                least += alike.min(axis=0) * np.count_nonzero(counted[rows])
                most += alike.max(axis=0) * len(counted[rows])
            else:
                least += np.median(for_a_store, axis=0) * survey.stores[rows][counted[rows]].sum()
                # A cluster with a shorter loop stores less often, but as much outside the loop.
                stores = survey.stores[rows][survey.stores[rows] > 0, None]
                most += np.maximum(for_a_store.max(axis=0) * stores, usage.written.max(axis=0)).sum(axis=0)
        return Written(least * stands_for, most * stands_for)

    def _by_effort(self, among: np.ndarray, shares: tuple[float, ...]) -> list[int]:
        """Lays these clusters end to end from the shortest, and picks those at these shares of the way."""
        if not len(members := np.flatnonzero(among)):
            return []
        # A masked tail runs the same instructions, and moves fewer bytes.
        members = members[np.lexsort((self.survey.stores[members], self._effort[members]))]
        ends = self._effort[members].cumsum()
        return members[ends.searchsorted(np.array(shares) * ends[-1])].tolist()

    def _positions(self, clusters: np.ndarray) -> np.ndarray:
        return self.survey.clusters.searchsorted(clusters, side="right") - 1
