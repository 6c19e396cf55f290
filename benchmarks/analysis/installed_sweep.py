"""Analyzes the kernels of the installed tirx-kernels, and prints each one's verdict and CPU time as a table.

A module that has a launch under tests/support/installed/ is run whole with all checkers on, and compared with
its reference; its findings go to standard error. Any other is compiled at its first configuration and only
decoded. The arguments are a folder that keeps the Plans, and substrings that narrow the modules.
"""

import re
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
from shoal.analysis.isa import decode
from shoal.analysis.kernels import forget_programs
from shoal.analysis.machine.program import Program
from shoal.analysis.ptx.parser import parse
from shoal.plan.finding import passes, verdict_of
from shoal.plan.signature import Signature
from shoal.sandbox.errors import UsageError

NO_INPUTS = Signature(target="sm_100a", axes={}, inputs=())


class Row(NamedTuple):
    outcome: str
    details: str
    seconds: str = ""
    shape: str = ""


def unknown_in(ptx: str) -> set[str]:
    units = map(parse, re.split(r"^(?=\.version )", ptx, flags=re.MULTILINE)[1:])
    programs = [Program(unit, f, decode) for unit in units for f in unit.functions.values() if f.is_kernel]
    assert programs
    return {f"`{op.opcode}`: {reason}" for program in programs for op, reason in program.unsupported}


def not_built(reason: object) -> Row:
    return Row("not built", " ".join(str(reason).split())[:300])


def decoded(name: str, plans: KeptPlans) -> Row:
    source = CANDIDATE.replace("MODULE", f"tirx_kernels.{name}")
    try:
        ptx = plans.ptx(source, NO_INPUTS, languages=["tirx", "tirx-lite"], library_ops=[])
    except UsageError as refusal:
        return not_built(refusal)
    started = time.process_time()
    unknown = "; ".join(sorted(unknown_in(ptx)))
    return Row("not decoded" if unknown else "decoded", unknown, f"{time.process_time() - started:.2f}")


def analyzed(name: str, plans: KeptPlans) -> Row:
    kernel = KERNELS[name]
    job = kernel.job()
    if not (built := job.build(plans)).plans:
        return not_built(built.findings[0])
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
