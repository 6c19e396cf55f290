"""The listings of `shoal inspect`."""

import math
from typing import Literal, get_args

from ..plan.plan import Plan
from ..plan.steps import Launch
from ..plan.target import TARGETS
from .assemble import assemble, disassemble, occupancy_limits
from .exchange import Reply
from .refusal import Refusal

What = Literal["ir", "cuda", "ptx", "sass", "resources", "passes"]

_ONLY_FOR = {"ir": "TIRx and Triton", "passes": "TIRx and Triton", "cuda": "TIRx and CUDA"}


def listing_of(what: What, reply: Reply) -> str:
    if what not in get_args(What):
        raise Refusal(f"choose one of {', '.join(get_args(What))}")
    if what in _ONLY_FOR and reply.listings:
        return "\n\n".join(listing.strip("\n") for listing in reply.listings)
    if reply.failure:
        raise Refusal(reply.failure.message, kind=reply.failure.kind, line=reply.failure.line)
    if not reply.plans or not reply.plans[0].modules:
        raise Refusal("the candidate launches no kernel")
    plan = reply.plans[0]
    if what in _ONLY_FOR:
        raise Refusal(f"only {_ONLY_FOR[what]} kernels{' on a GPU' * (what == 'cuda')} have that stage")
    if not TARGETS[plan.target].is_gpu:
        raise Refusal("the cpu target has no such stage; its last one is `ir` after the pass `llvm`")
    if what == "ptx":
        return "\n".join(module.text for module in plan.modules)
    if what == "sass":
        return "\n".join(disassemble(assemble(module, plan.target).cubin) for module in plan.modules)
    launches = [step for step in (*plan.prepare, *plan.steps) if isinstance(step, Launch)]
    return "\n".join(dict.fromkeys(_resources(launch, plan) for launch in launches))


def _resources(launch: Launch, plan: Plan) -> str:
    target = TARGETS[plan.target]
    used = assemble(plan.modules[launch.module], plan.target).resources.get(launch.kernel)
    if used is None:
        raise Refusal(f"the module has no kernel named {launch.kernel}")
    limits = occupancy_limits(used, launch, plan.target)
    ctas = min(limits.values())
    warps, most_warps = ctas * -(-math.prod(launch.block) // 32), target.max_threads_per_sm // 32
    scarcest = " and ".join(name for name, limit in limits.items() if limit == ctas)
    cluster = f", cluster {launch.cluster}" if math.prod(launch.cluster) > 1 else ""
    lines = [
        f"{launch.kernel} (line {launch.line}): grid {launch.grid}, block {launch.block}{cluster}",
        f"registers      {used.registers} a thread",
        f"spills         {used.spill_bytes} bytes, in a stack frame of {used.stack_bytes}",
        f"shared memory  {used.static_shared_bytes} bytes static, {launch.shared_bytes} dynamic",
        f"occupancy      {ctas} CTAs and {warps} of {most_warps} warps an SM, limited by {scarcest}",
    ]
    if ctas:
        waves = math.prod(launch.grid) / (ctas * target.sm_count)
        lines.append(f"waves          {waves:.2f} on the {target.sm_count} SMs of the {target.card}")
    return "\n  ".join(lines)
