"""How far the rounding of an honest kernel may move each element of a result."""

import math

import numpy as np

from ..oracle.arrays import as_type, namespace, size_of
from ..oracle.draws import Arrays
from .program import Program
from .truth import run_jittered

_JITTERED_RUNS = ((1 << 17, 12), (1 << 21, 6), (math.inf, 3))  # By the number of input elements.


def measure_noise(
    program: Program, inputs: Arrays, right: Arrays, seed: int, chained: bool, thorough: bool
) -> Arrays:
    """Each element's RMS movement under jitter, and no less than its row's or half the whole output's."""
    elements = sum(map(size_of, inputs.values()))
    runs = next(count for limit, count in _JITTERED_RUNS if elements <= limit or thorough)
    squares: Arrays = {}
    for run in range(runs):
        for name, values in run_jittered(program, inputs, (seed + run) % (1 << 63), chained).items():
            with np.errstate(all="ignore"):
                moved = (
                    as_type(values, "float64").reshape(right[name].shape) - as_type(right[name], "float64")
                ) ** 2
            squares[name] = squares.get(name, 0) + namespace(moved).nan_to_num(moved, posinf=0) / runs
    noise = {}
    for name, square in squares.items():
        xp = namespace(square)
        if size_of(square) > 1:
            square = xp.maximum(square, xp.maximum(square.mean(-1, keepdims=True), square.mean() / 4))
        noise[name] = as_type(
            xp.asarray(xp.sqrt(square)), "float64" if right[name].itemsize == 8 else "float32"
        )
    return noise
