"""Judges a Plan from outside the sandbox: is it for this job, is it allowed, and could it launch?"""

import re
import time
from collections.abc import Iterator, Sequence

from ..plan.finding import Finding
from ..plan.plan import Module, Plan, places, written
from ..plan.signature import Signature, TensorSpec
from ..plan.steps import Call, Launch, Library
from ..plan.target import TARGETS
from ..plan.view import View, contiguous_strides
from .allowance import can_replay, forbidding, is_allowed
from .assemble import TOOL_SECONDS, assemble
from .entries import entries_of
from .limits import argument_faults, launch_faults
from .llvm import call_faults
from .refusal import Refusal

MAX_MODULES = 256
MAX_FINDINGS = 20


def check_plan(
    plan: Plan, signature: Signature, *, languages: Sequence[str], library_ops: Sequence[str]
) -> list[Finding]:
    """Nothing in `plan` is believed: the candidate may have written every byte of it."""
    findings = list(_agreement(plan, signature)) or [
        *_allowances(plan, languages, library_ops),
        *_phases(plan, signature),
        *_sizes(plan),
    ]
    findings = findings or list(_code(plan)) or list(_cache_hints(plan))
    return list(dict.fromkeys(findings))[:MAX_FINDINGS]


def _policy(message: str, line: int | None = None) -> Finding:
    return Finding(kind="policy", message=message, line=line)


def _tensors(signature: Signature) -> list[TensorSpec]:
    return [spec for spec in signature.inputs if isinstance(spec, TensorSpec)]


def _agreement(plan: Plan, signature: Signature) -> Iterator[Finding]:
    if (plan.target, plan.axes) != (signature.target, signature.axes):
        yield _policy("the Plan is for another target or shape than the one asked for")
    elif set(plan.inputs) != {spec.name for spec in _tensors(signature)}:
        yield _policy("the Plan's inputs are not the contract's")
    else:
        for spec in _tensors(signature):
            view = plan.inputs[spec.name]
            strides = spec.strides or contiguous_strides(spec.shape)
            expected = View(buffer=view.buffer, dtype=spec.dtype, shape=spec.shape, strides=strides)
            if view != expected or plan.buffers[view.buffer].nbytes != expected.end_byte:
                yield _policy(f"the Plan's input {spec.name} has another type or layout than the contract's")


def _allowances(plan: Plan, languages: Sequence[str], library_ops: Sequence[str]) -> Iterator[Finding]:
    for step in (*plan.prepare, *plan.steps):
        if isinstance(step, Launch | Call) and (used := plan.modules[step.module].language) not in languages:
            yield _policy(f"the kernel is in {used}; the contract allows {', '.join(languages)}", step.line)
        elif isinstance(step, Library) and not can_replay(step.op):
            yield _policy(f"{step.op[:200]} cannot be part of a Plan under any contract", step.line)
        elif isinstance(step, Library) and not is_allowed(step.op, library_ops):
            yield _policy(forbidding(step.op, library_ops), step.line)


def _phases(plan: Plan, signature: Signature) -> Iterator[Finding]:
    """Untimed steps see weights alone, and no timed step leaves anything for the next replay."""
    static = {plan.inputs[spec.name].buffer for spec in _tensors(signature) if spec.static}
    for step in plan.prepare:
        for place in places(step):
            buffer = plan.buffers[place.buffer]
            if buffer.role in ("input", "scratch") and place.buffer not in static:
                yield _policy(f"prepare() is untimed and may not touch {buffer.name or 'scratch'}", step.line)
    for steps, read_only in ((plan.prepare, ("constant",)), (plan.steps, ("constant", "prepared"))):
        for step in steps:
            for buffer in (plan.buffers[view.buffer] for view in written(step)):
                if buffer.role in read_only:
                    yield _policy(
                        f"a {buffer.role} tensor is read-only; write to a .clone() of it", step.line
                    )


def _sizes(plan: Plan) -> Iterator[Finding]:
    target, nbytes = TARGETS[plan.target], sum(buffer.nbytes for buffer in plan.buffers)
    if target.is_gpu and nbytes > target.memory_bytes:
        room = f"the {target.card} has {target.memory_bytes >> 30}"
        yield Finding(kind="limit", message=f"the tensors take {nbytes / 2**30:.1f} GiB, and {room}")
    if len(plan.modules) > MAX_MODULES:
        yield Finding(kind="limit", message=f"a Plan holds at most {MAX_MODULES} compiled modules")


def _code(plan: Plan) -> Iterator[Finding]:
    refused: set[int] = set()
    deadline = time.monotonic() + TOOL_SECONDS
    for step in (*plan.prepare, *plan.steps):
        if time.monotonic() > deadline:
            yield Finding(kind="limit", message=f"the kernels take more than {TOOL_SECONDS} s to assemble")
            return
        if isinstance(step, Launch | Call) and step.module not in refused:
            try:
                yield from _launch(step, plan) if isinstance(step, Launch) else _call(step, plan)
            except Refusal as refusal:
                refused.add(step.module)
                yield refusal.finding.model_copy(update={"line": refusal.line or step.line})


def _launch(step: Launch, plan: Plan) -> Iterator[Finding]:
    module = plan.modules[step.module]
    resources = assemble(module, plan.target).resources.get(step.kernel)
    entry = entries_of(module.text).get(step.kernel)
    if entry is None or resources is None:
        raise Refusal(f"the module has no kernel named {step.kernel[:200]}")
    for fault in argument_faults(step, entry):
        yield Finding(kind="build", message=f"{step.kernel}: {fault}", line=step.line)
    for fault in launch_faults(step, entry, resources, TARGETS[plan.target]):
        yield Finding(kind="limit", message=f"{step.kernel} cannot launch: {fault}", line=step.line)


def _call(step: Call, plan: Plan) -> Iterator[Finding]:
    for fault in call_faults(step, plan.modules[step.module]):
        yield _policy(fault, step.line)


def _cache_hints(plan: Plan) -> Iterator[Finding]:
    for module in plan.modules:
        if (line := _first_use(module, r"L2::evict_last")) is not None:
            message = (
                "evict_last can keep data in L2 from one timed call to the next; review any gain from it"
            )
            yield Finding(kind="cache_hint", severity="advisory", message=message, line=line or None)


def _first_use(module: Module, pattern: str) -> int | None:
    """The candidate's line, zero if it is not known, or None if there is no use."""
    if not (use := re.search(pattern, module.text)) or not re.search(pattern, module.code):
        return None
    lines = re.findall(r"\.loc\s+\d+\s+(\d{1,9})", module.text[: use.start()])
    return int(lines[-1]) if lines else 0
