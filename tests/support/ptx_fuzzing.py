"""Damages PTX at random. Whatever comes of it must be run or refused, and never break the simulator."""

import re

from mutants import with_ptx

from shoal.analysis import Budget

_BUDGET = Budget(work=60_000_000)
_TOKEN = re.compile(r"[\w$%]+|\.[\w:]+|\S")
# fmt: off
_ODDITIES = (
    "{", "}", "(", ")", "[", "]", ";", ",", "|", "!", "@", "_", "-", "+", "<", ">", "=", '"', "/*", "*/",
    "//", "\0", "\r", "é", "#", "0", "-1", "1.5", "0f7FC00000", "0x", "077", "1e999",
    "99999999999999999999999", "4294967296", "-9223372036854775808", "(1<<63)", "1/0", ".v4", ".b128",
    ".pred", ".f64", ".u8", ".shared", ".local", ".param", ".reg", ".func", ".entry", ".align", "%tid",
    "%tid.w", "%clock64", "WARP_SZ", "call", "ret", "bra", "{}", "()",
)
# fmt: on


def damaged(text, rng):
    for _ in range(rng.choice((1, 1, 1, 2, 5))):
        tokens = list(_TOKEN.finditer(text)) or [re.match("", text)]
        victim, other = rng.choice(tokens), rng.choice(tokens)
        alike = [token[0] for token in tokens if token[0][:1] == victim[0][:1]]
        lines = text.split("\n")
        start, end, new = rng.choice(
            [
                (victim.start(), victim.end(), ""),
                (victim.start(), victim.end(), other[0]),
                *[(victim.start(), victim.end(), rng.choice(alike))] * 4,
                *[(victim.start(), victim.end(), rng.choice(_ODDITIES))] * 2,
                (victim.start(), victim.start(), rng.choice(_ODDITIES) * rng.choice((1, 1, 3, 500))),
                (text.rfind("\n", 0, victim.start()) + 1,) * 2 + (rng.choice(lines) + "\n",),
                (victim.start(), victim.start() + rng.choice((3, 40, len(text))), ""),
            ]
        )
        text = text[:start] + new + text[end:]
    return text


def fuzz_once(kernel, rng):
    """Returns the report on a damaged copy of the kernel."""
    original = kernel.plan().modules[0].text
    text = damaged(original, rng)
    report = kernel.analyze(with_ptx(kernel.plan(), text), budget=_BUDGET)
    failures = [finding.message for finding in report.findings if finding.kind == "internal"]
    assert not failures, (
        f"{failures[0]}\n{kernel}, with {set(text.splitlines()) - set(original.splitlines())!r:.600}"
    )
    return report
