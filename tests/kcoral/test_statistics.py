import numpy as np
import pytest

from shoal.kcoral.statistics import confirmed_faster, speedup_of, wins
from shoal.kcoral.timing.pairs import Timed
from shoal.plan.measurement import Cell, Measurement, RowTiming

CELL = Cell(
    device="cpu", hardware="h", target="cpu", timing="measured", method="m", baseline="b", precision="p"
)


def measurement(speedup, interval=None, axes=None, **cell):
    row = RowTiming(axes=axes or {"N": 1}, checked="full", latency_us=1, baseline_us=speedup, speedup=speedup)
    return Measurement(cell=CELL.model_copy(update=cell), rows=(row,), speedup=speedup, interval=interval)


def noisy(rng, latency_us):
    """Fifty pairs with 3% of noise each, and one call in ten interrupted."""
    times = rng.lognormal(0, 0.03, (2, 50)) * np.where(rng.random((2, 50)) < 0.1, 5, 1)
    return measurement(*speedup_of(latency_us * times[0], 100 * times[1]))


def test_the_interval_holds_the_true_speedup():
    rng = np.random.default_rng(0)
    intervals = [noisy(rng, 50).interval for _ in range(400)]
    assert sum(low <= 2 <= high for low, high in intervals) >= 380
    assert np.median([high / low for low, high in intervals]) < 1.08


def test_drift_widens_the_interval():
    _, (low, high) = speedup_of([100] * 40 + [130] * 10, [100] * 50)
    assert low < 0.9 and high > 1.1


def test_noise_is_not_confirmed_and_a_tenth_less_work_is():
    rng = np.random.default_rng(1)
    assert sum(confirmed_faster(noisy(rng, 50), noisy(rng, 50)) for _ in range(200)) <= 2
    assert sum(confirmed_faster(noisy(rng, 45), noisy(rng, 50)) for _ in range(200)) >= 180


@pytest.mark.parametrize(
    "other",
    [{"hardware": "another"}, {"method": "events"}, {"baseline": "compiled"}, {"precision": "tf32"},
     {"timing": "estimated"}, {"axes": {"N": 2}}],
)  # fmt: skip
def test_timings_of_different_kinds_are_never_ranked(other):
    assert not confirmed_faster(measurement(9, (8, 10)), measurement(1, (0.9, 1.1), **other))


def test_conditions_do_not_make_another_kind():
    assert confirmed_faster(
        measurement(9, (8, 10)), measurement(1, (0.9, 1.1), conditions={"temperature_c": 70})
    )


def test_estimates_have_no_noise():
    one, better = measurement(2, timing="estimated"), measurement(2.001, timing="estimated")
    assert confirmed_faster(better, one)
    assert not confirmed_faster(one, one)


def test_a_duel_is_won_by_more_than_its_interval_and_the_margin():
    assert wins(measurement(1.05, (1.01, 1.09)))
    assert not wins(measurement(1.05, (0.99, 1.11)))
    assert not wins(measurement(1.01, (1.005, 1.015)))
    assert [wins(measurement(speedup, timing="estimated")) for speedup in (1, 1.001)] == [False, True]


def test_only_a_noisy_quick_row_gets_a_second_round():
    steady, noise = [100.0] * 50, list(np.random.default_rng(2).lognormal(4.6, 0.1, 50))
    assert Timed(steady, steady, spent_s=0.1).pairs_a_block_wanted() == 0
    assert Timed(noise, steady, spent_s=0.1).pairs_a_block_wanted() > 10
    assert Timed(noise, steady, spent_s=60).pairs_a_block_wanted() == 0
