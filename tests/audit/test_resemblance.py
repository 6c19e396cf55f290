import re

from row_sums import ATOMIC

from shoal.orchestrator.audit.resemblance import resemblances
from shoal.zoo.entries import all_entries

ENTRIES = {entry.name: entry for entry in all_entries() if entry.is_candidate}
ONLINE = ENTRIES["softmax/online"].source


def matched(source, shown=(), banned=()):
    return {match.entry: match for match in resemblances(source, ENTRIES.values(), shown, banned)}


def test_a_copy_is_found_through_new_names_numbers_layout_and_comments():
    code = re.sub(r"(?<![.\w])(row|x|out|n|i)\b", r"my_\1", ONLINE)
    code = re.sub(r"(?<=\W)32\b", "64", code).replace(")\n", ")  # Mine.\n\n").replace(" + ", "+")
    match = matched(code, banned=["softmax"])["softmax/online"]
    assert match.share > 0.9 and match.banned and not match.shown


def test_a_borrowed_passage_is_placed_in_both_files():
    lines = ONLINE.split("\n")
    first = next(number for number, line in enumerate(lines, 1) if "def softmax" in line)
    start = ATOMIC.count("\n") + 1
    match = matched(ATOMIC + "\n".join(lines[first - 1 : first + 11]), shown={"softmax/online"})[
        "softmax/online"
    ]
    assert match.shown and match.share < 0.9
    assert match.lines[-1][0] == start and match.lines[-1][1] >= start + 9
    assert match.entry_lines[-1][0] == first


def test_a_kernel_of_its_own_matches_nothing():
    assert matched(ATOMIC) == matched("") == {}
