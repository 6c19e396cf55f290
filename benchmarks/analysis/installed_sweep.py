"""Analyzes the kernels of the installed tirx-kernels, and prints each one's verdict and CPU time as a table.

A module that has a launch under tests/support/installed/ is run whole with all checkers on, and compared with
its reference; its findings go to standard error. Any other is built at its first configuration and only
decoded. The arguments are a folder that keeps the Plans, and substrings that narrow the modules.
"""

import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/support"))
sys.path.insert(0, str(Path(__file__).parents[1] / "compiler"))
from installed import KERNELS
from installed_kernels import CANDIDATE, modules
from kept_plans import KeptPlans

from shoal.analysis import warm_up
from shoal.analysis.kernels import forget_programs, program_of
from shoal.compiler.builder import Build
from shoal.plan.finding import passes, verdict_of
from shoal.plan.plan import Plan
from shoal.plan.signature import Signature
from shoal.plan.steps import Launch


class Row(NamedTuple):
    outcome: str
    details: str
    seconds: str = ""
    shape: str = ""


def unknown_in(plan: Plan) -> set[str]:
    launches = [step for step in plan.steps if isinstance(step, Launch)]
    programs = [program_of(plan.modules[step.module].text, step.kernel) for step in launches]
    return {f"`{op.opcode}`: {reason}" for program in programs for op, reason in program.unsupported}


def not_built(built: Build) -> Row:
    return Row("not built", " ".join(built.findings[0].message.split())[:200])


def decoded(name: str, plans: KeptPlans) -> Row:
    source, shape = (
        CANDIDATE.replace("MODULE", f"tirx_kernels.{name}"),
        Signature(target="sm_100a", axes={}, inputs=()),
    )
    built = plans.build(source, [shape], languages=["tirx", "tirx-lite"], library_ops=[])
    if not built.plans:
        return not_built(built)
    started = time.process_time()
    unknown = "; ".join(sorted(unknown_in(built.plans[0])))
    return Row("not decoded" if unknown else "decoded", unknown, f"{time.process_time() - started:.2f}")


def analyzed(name: str, plans: KeptPlans) -> Row:
    kernel = KERNELS[name]
    job = kernel.job()
    if not (built := job.build(plans)).plans:
        return not_built(built)
    started = time.process_time()
    report = job.analyze(built.plans[0])
    seconds, verdict = time.process_time() - started, verdict_of(report.findings)
    for finding in report.findings:
        print(f"{name}: {finding}", file=sys.stderr)
    outcome = "differs" if not job.is_right(report) else "matches" if passes(verdict) else "matches, rejected"
    kinds = ", ".join(dict.fromkeys(finding.kind for finding in report.findings))
    shape = " ".join(f"{key}={value}" for key, value in kernel.shape.items())
    return Row(outcome, f"`{verdict}` {kinds}".strip(), f"{seconds:.2f}", shape)


def main(folder: str, *words: str) -> int:
    outcomes, names = Counter[str](), [module.partition(".")[2] for module in modules()]
    warm_up()
    with closing(KeptPlans(Path(folder))) as plans:
        for name in sorted(names, key=lambda name: name not in KERNELS):
            if any(word in name for word in words or [""]):
                forget_programs()
                row = (analyzed if name in KERNELS else decoded)(name, plans)
                outcomes[row.outcome] += 1
                print(f"| `{name.removeprefix('ported.')}` | {' | '.join(row)} |", flush=True)
    print(dict(outcomes))
    return int(bool(outcomes["differs"] or outcomes["not decoded"]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
