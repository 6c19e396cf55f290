"""From a request to agreed terms. All that can be refused is refused here, before anything is spent."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, cast

from ...agents.enrolment import enrol
from ...agents.members import Credentials
from ...contracts import read_text
from ...plan.record import digest_of
from ...sandbox.errors import UsageError
from ..driver import refuse_unpriced
from .folder import ComparisonFolder
from .request import Request, fitted
from .suite import Problem, as_set, problems_of, protocol_for
from .terms import Entrant, Terms, in_order, require_distinct_folders


class Entry(NamedTuple):
    terms: Terms  # The folder's, which may hold more than this start names.
    members: list[tuple[Entrant, Credentials]]
    problems: dict[str, Problem]  # Those that this start names, and can set.


def enter(
    request: Request, folder: ComparisonFolder, environment: Mapping[str, str], tell: Callable[[str], None]
) -> Entry:
    settings = request.settings
    named = [*settings.fleet.models, *settings.fleet.commands]
    if not (request.suite and named):
        raise UsageError("name a SUITE and the models to compare on it: --model A --model B")
    require_distinct_folders(entrant.label for entrant in named)
    request.budget_in(request.mode_under(request.protocol or "kernelbench"))  # Before a long import.
    enrolled = [cast(tuple[Entrant, Credentials], enrol(entrant, environment)) for entrant in named]
    if settings.limits.usd or request.each.usd:
        refuse_unpriced([entrant for entrant, _ in enrolled])
    found = problems_of(request, folder, tell)
    protocol = request.protocol or ("kernelbench" if request.backend else protocol_for(found))
    if protocol == "kernelbench" and settings.zoo:
        raise UsageError("the KernelBench protocol gives no zoo; drop --zoo, or use --protocol shoal")
    if protocol == "shoal" and request.backend:
        raise UsageError("--backend is for --protocol kernelbench; a contract names its own languages")
    mode = request.mode_under(protocol)
    members = [(fitted(entrant, protocol, mode), keys) for entrant, keys in enrolled]
    problems = [
        as_set(each, allow_library=request.allow_library or protocol == "kernelbench") for each in found
    ]
    terms = Terms(
        suite=Path(request.suite).resolve().name,
        protocol=protocol,
        backend=request.backend or ("triton" if protocol == "kernelbench" else None),
        mode=mode,
        each=request.budget_in(mode),
        repeats=request.repeats,
        entrants=tuple(entrant for entrant, _ in members),
        problems=in_order(problem.listing for problem in problems),
        shrunk=any(problem.shrunk for problem in problems),
        prompts=_digest_of_templates(settings.templates),
    )
    if request.shard is None:
        folder.drop_what_never_began()
    return Entry(
        folder.agree(terms), members, {each.listing.name: each for each in problems if each.contract}
    )


def _digest_of_templates(folder: Path | None) -> str:
    return digest_of({path.name: read_text(path) for path in folder.glob("*.j2")})[:12] if folder else ""
