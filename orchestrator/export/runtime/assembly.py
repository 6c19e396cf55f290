"""From a Plan to a Program."""

from ....compiler.assemble import assemble
from ....plan.plan import Plan
from .manifest import Program


def program_of(plan: Plan) -> Program:
    cubins = (assemble(m, plan.target).cubin if m.format == "ptx" else b"" for m in plan.modules)
    return Program(plan=plan, cubins=tuple(cubins))
