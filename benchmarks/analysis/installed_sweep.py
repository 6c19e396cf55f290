"""Analyzes the kernels of the installed tirx-kernels, and prints each one's verdict and time as a table.

A module that has a launch under tests/support/installed/ is run whole with all checkers on, and compared with
its reference. Any other is built at its first configuration and only decoded. The arguments are a folder that
keeps the Plans, and substrings that narrow the modules.
"""

import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/support"))
sys.path.insert(0, str(Path(__file__).parents[1] / "compiler"))
from installed import KERNELS
from installed_kernels import CANDIDATE, modules
from kept_plans import KeptPlans

from shoal.analysis import warm_up
from shoal.analysis.kernels import forget_programs, program_of
from shoal.plan.finding import passes, verdict_of
from shoal.plan.plan import Plan
from shoal.plan.signature import Signature
from shoal.plan.steps import Launch


def unknown_in(plan: Plan) -> set[str]:
    launches = [step for step in plan.steps if isinstance(step, Launch)]
    programs = [program_of(plan.modules[step.module].text, step.kernel) for step in launches]
    return {f"`{op.opcode}`: {reason}" for program in programs for op, reason in program.unsupported}


def decoded(name: str, plans: KeptPlans) -> tuple[str, str]:
    shape = Signature(target="sm_100a", axes={}, inputs=())
    built = plans.build(
        CANDIDATE.replace("MODULE", name), [shape], languages=["tirx", "tirx-lite"], library_ops=[]
    )
    if not built.plans:
        return "not built", " ".join(built.findings[0].message.split())[:120]
    unknown = unknown_in(built.plans[0])
    return "not decoded" if unknown else "decoded", "; ".join(sorted(unknown))


def analyzed(name: str, plans: KeptPlans) -> tuple[str, str]:
    kernel = KERNELS[name]
    job = kernel.job()
    (plan,) = job.build(plans).plans
    forget_programs()
    started = time.process_time()
    report = job.analyze(plan)
    seconds, verdict = time.process_time() - started, verdict_of(report.findings)
    outcome = "differs" if not job.is_right(report) else "matches" if passes(verdict) else "matches, rejected"
    shape = " ".join(f"{key}={value}" for key, value in kernel.shape.items())
    kinds = ", ".join(dict.fromkeys(finding.kind for finding in report.findings))
    return outcome, f"{shape} | {verdict} | {kinds} | {seconds:.2f}"


def main(folder: str, *words: str) -> int:
    outcomes = Counter[str]()
    warm_up()
    with closing(KeptPlans(Path(folder))) as plans:
        for module in (m for m in modules() if any(word in m for word in words or [""])):
            name = module.partition(".")[2]
            outcome, details = analyzed(name, plans) if name in KERNELS else decoded(module, plans)
            outcomes[outcome] += 1
            print(f"| `{name.removeprefix('ported.')}` | {outcome} | {details} |", flush=True)
    print(dict(outcomes))
    return int(bool(outcomes["differs"] or outcomes["not decoded"]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
