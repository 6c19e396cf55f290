"""Findings out of Compute Sanitizer's log."""

import re

from ...plan.finding import CANDIDATE_FILE, Finding

KIND_OF_CHECK = {"memcheck": "out_of_bounds", "racecheck": "race", "synccheck": "barrier"}
LINES_A_FINDING = 4

_SUMMARY = re.compile(r"ERROR SUMMARY: (\d+) error|RACECHECK SUMMARY: .*\((\d+) error")


def errors_in(log: str) -> int | None:
    """None if the check did not get as far as its summary."""
    summary = _SUMMARY.search(log)
    return int(summary[1] or summary[2]) if summary else None


def findings_in(check: str, log: str) -> list[Finding]:
    """Reports are paragraphs. Those that name no kernel, such as a refusal of the card, are not findings."""
    text = re.sub(r"(?m)^=+ ?(COMPUTE-SANITIZER)?", "", log)
    findings = []
    for report in re.split(r"\n\s*\n", text):
        lines = [line.strip() for line in report.strip().splitlines()[:LINES_A_FINDING]]
        if not re.search(r"\bat .*0x[0-9a-f]+", message := "\n  ".join(lines)):
            continue
        line = re.search(rf"{re.escape(CANDIDATE_FILE)}:(\d+)", message)
        findings.append(
            Finding(
                kind="misaligned" if "misaligned" in message else KIND_OF_CHECK[check],
                severity="advisory" if message.startswith("Warning") else "error",
                message=message,
                line=int(line[1]) if line else None,
            )
        )
    return findings
