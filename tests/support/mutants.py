"""Removes or weakens one barrier, fence or wait of a Plan's PTX at a time."""

import re
from typing import NamedTuple

from shoal.plan.plan import Plan

_REST = r"[^;]*;"
# What a mutation is called, the instruction that it applies to, and what that becomes.
MUTATIONS = [
    ("no CTA barrier", rf"\bbar(?:rier)?(?:\.cta)?\.(?:sync|arrive){_REST}", ";"),
    ("CTA barrier to warp barrier", r"\bbar(?:rier)?(?:\.cta)?\.sync\S*\s+0\s*;", "bar.warp.sync -1;"),
    ("no warp barrier", rf"\bbar\.warp\.sync{_REST}", ";"),
    ("no cluster barrier wait", rf"\bbarrier\.cluster\.wait{_REST}", ";"),
    ("no fence", rf"\b(?:membar|fence(?!\.proxy))\.{_REST}", ";"),
    ("no proxy fence", rf"\bfence\.proxy\.async{_REST}", ";"),
    ("fence narrowed to the CTA", r"\b(membar|fence\.\w+)\.(?:gl|gpu|sys)\s*;", r"\1.cta;"),
    ("scope narrowed to the CTA", r"\b((?:ld|st|atom|red)(?:\.\w+)*)\.gpu\b", r"\1.cta"),
    ("ordering relaxed", r"\b((?:ld|st|atom|red)(?:\.\w+)*)\.(?:acquire|release|acq_rel)\b", r"\1.relaxed"),
    ("no group wait", rf"\b(?:cp\.async(?:\.bulk)?|wgmma)\.wait_(?:group|all){_REST}", ";"),
    ("one more group pending", r"\b((?:cp\.async|wgmma)\S*wait_group\S*\s+\d+)\s*;", r"\1+1;"),
    ("no mbarrier wait", rf"\bmbarrier\.(?:try|test)_wait\S*\s+([%\w]+){_REST}", r"mov.pred \1, 1;"),
    ("no mbarrier arrival", rf"\b(?:mbarrier\.arrive|cp\.async\.mbarrier|tcgen05\.commit){_REST}", ";"),
    ("wrong arrival count", r"\b(mbarrier\.init[^;]*\],\s*)[^;]*;", r"\g<1>96;"),
    (
        "wrong phase",
        r"\b(mbarrier\.try_wait\.parity\S*\s+[%\w]+\s*,\s*\[[^\]]*\]\s*,)\s*([%\w]+)([^;]*;)",
        r"{ .reg .b32 flipped; xor.b32 flipped, \2, 1; \1 flipped\3 }",
    ),
    ("wrong byte count", r"\b(mbarrier\S*\.expect_tx[^;]*\],\s*)[^;]*;", r"\g<1>48;"),
    # Without `wait::ld`, the first use of a register waits instead.
    ("no tensor memory wait", rf"\btcgen05\.wait::st{_REST}", ";"),
    # The thread arrives itself, where the tensor cores would have once they were done.
    (
        "stage released early",
        r"\btcgen05\.commit\.cta_group::1\S*?(\.shared::cluster)?\.b64\s+(\[[^\]]*\])\s*;",
        r"mbarrier.arrive\1.b64 _, \2;",
    ),
]
_FREE = re.compile(rf"(@!?[%\w]+[ \t]+)?tcgen05\.dealloc{_REST}")
_GUARD = re.compile(r"@!?[%\w]+\s+$")


class Mutant(NamedTuple):
    name: str
    ptx_line: int
    plan: Plan


def mutants(plan):
    (module,) = plan.modules
    for name, pattern, replacement in MUTATIONS:
        for match in re.finditer(pattern, module.text):
            before, line = module.text[: match.start()], module.text.count("\n", 0, match.start()) + 1
            if "//" in before.rpartition("\n")[2]:
                continue
            if replacement == ";":
                before = before[:-40] + _GUARD.sub("", before[-40:])
            text = before + match.expand(replacement) + module.text[match.end() :]
            yield Mutant(name, line, with_ptx(plan, text))
    yield from _freed_in_use(plan)


def _freed_in_use(plan):
    """A warp frees the tensor memory once its own last load is done, whatever the others are doing."""
    text = plan.modules[0].text
    allocation = re.search(r"tcgen05\.alloc\.(cta_group::\d)[^;]*,\s*([%\w]+)\s*;", text)
    if allocation and (loads := list(re.finditer(rf"\btcgen05\.ld\.{_REST}", text))):
        end, (group, columns) = loads[-1].end(), allocation.groups()
        if constant := re.search(rf"mov\.\w+\s+{columns},\s*(\d+);", text):
            columns = constant[1]
        free = (
            " { .reg .b32 t; .reg .pred first; tcgen05.wait::ld.sync.aligned; mov.u32 t, %tid.x;"
            " and.b32 t, t, 96; setp.eq.u32 first, t, 0;"
            f" @first tcgen05.dealloc.{group}.sync.aligned.b32 0, {columns}; }}"
        )
        before, after = (re.sub(_FREE, ";", part) for part in (text[:end], text[end:]))
        yield Mutant(
            "tensor memory freed in use", text.count("\n", 0, end) + 1, with_ptx(plan, before + free + after)
        )


def with_ptx(plan, text):
    return plan.model_copy(update={"modules": (plan.modules[0].model_copy(update={"text": text}),)})


def trapped(plan, mutant):
    """The Plan with a trap where the mutant differs from it."""
    lines = plan.modules[0].text.split("\n")
    lines[mutant.ptx_line - 1] = "trap; " + lines[mutant.ptx_line - 1]
    return with_ptx(plan, "\n".join(lines))
