"""Seeded random programs, against an evaluation in Python's own integers and fractions."""

import math
import operator
import random

import exact
import numpy as np
import pytest
from simulated import Out, kinds, one_launch

from shoal.analysis import analyze

LANES, REGISTERS = 64, 4
WIDTHS = (16, 32, 64)


def run_ptx(body, start):
    """Each lane has registers %r16_i, %r32_i and %r64_i, loaded from `start` and stored at the end."""
    cells = [
        (f"b{w}", f"%r{w}_{i}", 8 * (k * REGISTERS + i))
        for k, w in enumerate(WIDTHS)
        for i in range(REGISTERS)
    ]
    text = f"""
    .address_size 64
    .entry k(.param .u64 from, .param .u64 to) {{
      {"".join(f".reg .b{w} %r{w}_<{REGISTERS}>;" for w in WIDTHS)}
      .reg .b32 %t, %count<9>; .reg .b64 %from, %to; .reg .pred %p;
      mov.u32 %t, %tid.x; ld.param.u64 %from, [from]; ld.param.u64 %to, [to];
      mad.wide.u32 %from, %t, {8 * len(cells)}, %from; mad.wide.u32 %to, %t, {8 * len(cells)}, %to;
      {"".join(f"ld.global.{type} {name}, [%from+{at}];" for type, name, at in cells)}
      {body}
      {"".join(f"st.global.{type} [%to+{at}], {name};" for type, name, at in cells)}
    }}"""
    given = np.array([[lane[name] for _, name, _ in cells] for lane in start], np.uint64)
    report = analyze(*one_launch(text, [given, Out(given.shape, "uint64", zeroed=True)], block=len(start)))
    assert not report.findings, report.findings[0]
    return [dict(zip((name for _, name, _ in cells), row, strict=True)) for row in report.outputs[0].tolist()]


def telling_bits(rng, width):
    edge = rng.choice((0, 1 << width - 1, 1 << rng.randrange(width)))
    return rng.choice((rng.getrandbits(width), rng.randrange(70), edge + rng.randint(-2, 2))) % (1 << width)


def random_state(rng, draw=telling_bits):
    return [{f"%r{w}_{i}": draw(rng, w) for w in WIDTHS for i in range(REGISTERS)} for _ in range(LANES)]


def register(rng, type):
    return f"%r{exact.bits_of(type)}_{rng.randrange(REGISTERS)}"


def arithmetic(rng):
    """Like the other makers, returns PTX and a function that does the same to one lane's registers."""
    spelling, types, form, meaning = rng.choice(exact.INTEGER_OPS)
    type = rng.choice(types)
    to, *of = [type if letter == "T" else "u32" for letter in form]
    dest = register(rng, to)
    sources = [register(rng, t) if rng.random() < 0.8 else telling_bits(rng, exact.bits_of(t)) for t in of]

    def evaluate(lane):
        values = [exact.integer(lane.get(source, source), t) for source, t in zip(sources, of, strict=True)]
        lane[dest] = meaning(exact.bits_of(type), *values) % (1 << exact.bits_of(to))

    return f"{spelling}.{type} {dest}, {', '.join(map(str, sources))};", evaluate


def conversion(rng):
    to, of = (rng.choice("su") + str(rng.choice(WIDTHS)) for _ in range(2))
    dest, source = register(rng, to), register(rng, of)

    def evaluate(lane):
        lane[dest] = exact.integer(lane[source], of) % (1 << exact.bits_of(to))

    return f"cvt.{to}.{of} {dest}, {source};", evaluate


def condition(rng):
    type, test = rng.choice("su") + str(rng.choice(WIDTHS)), rng.choice(("lt", "ge", "ne"))
    a, b = register(rng, type), register(rng, type)
    compare = getattr(operator, test)
    return f"setp.{test}.{type} %p, {a}, {b};", lambda r: compare(
        exact.integer(r[a], type), exact.integer(r[b], type)
    )


def guarded(rng):
    (test, holds), (text, evaluate) = condition(rng), arithmetic(rng)
    return f"{test} @!%p {text}", lambda lane: holds(lane) or evaluate(lane)


def branch(rng, depth):
    (test, holds), (yes, if_yes), (no, if_no) = condition(rng), block(rng, depth + 1), block(rng, depth + 1)
    text = f"{{ {test} @%p bra taken; {no} bra done; taken: {yes} done: }}"
    return text, lambda lane: (if_yes if holds(lane) else if_no)(lane)


def loop(rng, depth):
    source, (text, evaluate), count = register(rng, "u32"), block(rng, depth + 1), f"%count{depth}"
    head = f"and.b32 {count}, {source}, 3; again: setp.eq.u32 %p, {count}, 0; @%p bra done;"
    tail = f"sub.u32 {count}, {count}, 1; bra again; done:"
    return f"{{ {head} {text} {tail} }}", lambda lane: [evaluate(lane) for _ in range(lane[source] & 3)]


def block(rng, depth=0):
    nested = [lambda rng: branch(rng, depth), lambda rng: loop(rng, depth)] * (depth < 3)
    makers = [arithmetic] * 7 + [conversion, guarded, *nested]
    parts = [rng.choice(makers)(rng) for _ in range(rng.randint(1, 4 if depth else 14))]
    return "\n".join(text for text, _ in parts), lambda lane: [evaluate(lane) for _, evaluate in parts]


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_integer_programs_with_divergent_branches_and_loops(first_seed):
    for seed in range(first_seed, first_seed + 100):
        rng = random.Random(seed)
        (text, evaluate), lanes = block(rng), random_state(rng)
        results = run_ptx(text, lanes)
        for lane in lanes:
            evaluate(lane)
        assert results == lanes, f"seed {seed}:\n{text}"


def float_bits(type):
    """Finite numbers: of any size, near one so that sums cancel and tie, or with few bits set."""
    exponent_bits, fraction_bits = exact.FLOATS[type]

    def draw(rng, width):
        middle, top = 1 << exponent_bits - 1, (1 << exponent_bits) - 2
        exponent = rng.choice((rng.randint(0, top), middle + rng.randint(-9, 9), middle, 0, top))
        fraction = rng.getrandbits(fraction_bits) & rng.choice(
            (-1, -1, 3, -1 << rng.randrange(fraction_bits))
        )
        return ((rng.getrandbits(1) << exponent_bits | exponent) << fraction_bits | fraction) % (1 << width)

    return draw


def each_lane(spelling, to, of, arity, seed):
    """Runs one instruction on many operands. Yields their bits, and the result's."""
    rng = random.Random(f"{spelling} {seed}")
    draw = float_bits(of) if of in exact.FLOATS else telling_bits
    sources, dest = [f"%r{exact.bits_of(of)}_{i}" for i in range(arity)], f"%r{max(exact.bits_of(to), 16)}_3"
    lanes = [lane for _ in range(4) for lane in random_state(rng, draw)]
    for lane, result in zip(lanes, run_ptx(f"{spelling} {dest}, {', '.join(sources)};", lanes), strict=True):
        yield [lane[source] for source in sources], result[dest]


OPERATIONS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
MODES = ("rn", "rz", "rm", "rp")


@pytest.mark.parametrize("type", ["f16", "bf16", "f32", "f64"])
@pytest.mark.parametrize("name", [*OPERATIONS, "fma"])
def test_arithmetic_is_rounded_once_in_every_mode(name, type):
    is_half = exact.bits_of(type) == 16
    if is_half and name == "div":
        assert kinds(
            analyze(
                *one_launch(f".address_size 64 .entry k() {{ .reg .b16 a; div.rn.{type} a, a, a; }}", [])
            ),
            "incomplete",
        )
        return
    for mode in MODES[: 1 if is_half else 4]:
        for operands, result in each_lane(f"{name}.{mode}.{type}", type, type, 3 if name == "fma" else 2, 0):
            a, b, *c = (exact.number(bits, type) for bits in operands)
            if b or name != "div":
                value = a * b + c[0] if c else OPERATIONS[name](a, b)
                assert exact.number(result, type) == exact.rounded(value, type, mode), (mode, operands)


@pytest.mark.parametrize("mode", MODES)
def test_conversions_round_and_saturate(mode):
    floats, integers = ("f16", "bf16", "f32", "f64"), ("s16", "u16", "s32", "u32", "s64", "u64")
    for to, of in [
        *((to, of) for to in floats for of in integers),
        ("f16", "f32"),
        ("bf16", "f32"),
        ("f16", "f64"),
        ("bf16", "f64"),
        ("f32", "f64"),
    ]:
        for (bits,), result in each_lane(f"cvt.{mode}.{to}.{of}", to, of, 1, 1):
            value = exact.number(bits, of) if of in floats else exact.integer(bits, of)
            assert exact.number(result, to) == exact.rounded(value, to, mode), (to, of, bits)
    for to, of in ((to, of) for to in integers for of in floats):
        span = 1 << exact.bits_of(to)
        lowest = -span // 2 if to[0] == "s" else 0
        for (bits,), result in each_lane(f"cvt.{mode}i.{to}.{of}", to, of, 1, 2):
            expected = max(lowest, min(exact.to_whole(exact.number(bits, of), mode), lowest + span - 1))
            assert exact.integer(result, to) == expected, (to, of, bits)


@pytest.mark.parametrize("type", ["e4m3", "e5m2"])
def test_fp8_saturates_to_its_largest_number(type):
    for operands, result in each_lane(f"cvt.rn.satfinite.{type}x2.f32", "u16", "f32", 2, 3):
        expected = [exact.rounded(exact.number(bits, "f32"), type, "rn", finite=True) for bits in operands]
        assert [exact.number(result >> 8, type), exact.number(result & 255, type)] == expected


def test_square_roots_bracket_their_operand():
    for type in ("f32", "f64"):
        for mode, is_right in (("rz", operator.le), ("rp", operator.ge)):
            for (bits,), result in each_lane(f"sqrt.{mode}.{type}", type, type, 1, 4):
                value, root = exact.number(bits, type), exact.number(result, type)
                if value > 0:
                    beyond = exact.number(result + (1 if mode == "rz" else -1), type)
                    assert is_right(root**2, value) and not is_right(beyond**2, value)
                elif value < 0:
                    assert math.isnan(root)
