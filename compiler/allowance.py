"""Which ATen calls a contract's `library_ops` allows."""

import re
from collections.abc import Sequence

EVERYTHING = ("*", "all")

# These reach files, change what memory a tensor covers, or give another answer on each replay.
_NEVER = re.compile(
    r"from_file|save|_?print|set|set_data|_?resize.*|_?(?:un)?pin_memory|_make_dep_token|_cufft.*|_test_.*"
    r"|_?rand.*|bernoulli|normal(?:_functional)?|uniform|multinomial|poisson|exponential|native_dropout"
)


def stem(op: str) -> str:
    """`add` for `aten.add_.Tensor`, `aten::add` or `torch.add`."""
    name = _unprefixed(op).split(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")


def _unprefixed(op: str) -> str:
    return re.sub(r"^(?:torch\.ops\.|torch\.nn\.functional\.|torch\.|F\.)?(?:aten\.|aten::|prim\.)?", "", op)


def is_named(op: str, library_ops: Sequence[str]) -> bool:
    """A name without an overload stands for all of them, the in-place ones included."""
    names = [_unprefixed(allowed) for allowed in library_ops]
    return _unprefixed(op) in names or any("." not in name and stem(name) == stem(op) for name in names)


def can_replay(op: str) -> bool:
    return re.fullmatch(r"aten\.\w+\.\w+", op) is not None and not _NEVER.fullmatch(stem(op))


def allows_everything(library_ops: Sequence[str]) -> bool:
    return any(name in EVERYTHING for name in library_ops)


def is_allowed(op: str, library_ops: Sequence[str]) -> bool:
    return can_replay(op) and (is_named(op, library_ops) or allows_everything(library_ops))


def forbidding(op: str, library_ops: Sequence[str]) -> str:
    """What to say of a call that is not allowed."""
    allowed = f"only {', '.join(library_ops)}" if library_ops else "no library calls"
    what = "a change of element type" if stem(op) in ("_to_copy", "copy") else "that"
    advice = f"Do {what} in a kernel; allocations, views, fills and copies are always allowed."
    return f"calls {op}, and the contract allows {allowed}. {advice}"
