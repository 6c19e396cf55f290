"""One sample is one ordinary run: one model, on one problem, in one seat of the shared fleet."""

import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from ...agents.members import ModelMember, TunerMember
from ...runs.reader import answer_readers
from ..admission import Admission
from ..desk import Office
from ..driver import record_start
from ..roster import Enrolled, Roster
from ..run import Run, open_run
from ..search import Search, Seat
from ..settings import Fleet, Settings
from ..stopping import Halt, Stop
from .allowance import CUT_SHORT, Allowance, Total
from .folder import ComparisonFolder
from .modes import GivingUp, strategy_of
from .recovery import recover, unjudged
from .request import Stage
from .sample import KERNELBENCH_EVENT, Key, Sample, Status, kernelbench_checks, rejection_of, sample_of
from .stands import Stand, has_tuner
from .terms import Terms

_OWN_ENDS = (Stop.CANDIDATES, Stop.USD, Stop.TOKENS, Stop.SPEEDUP, Stop.PLATEAU)
_ENDS_ALL = (Stop.MACHINE, Stop.MODELS, Stop.DISK_FULL)
_REFUSED_SAMPLES = 3  # After so many, a model that has never answered is taken to be set up wrongly.


@dataclass(frozen=True)
class Hall:
    """What all samples share."""

    folder: ComparisonFolder
    terms: Terms
    settings: Settings
    stage: Stage
    total: Total
    entries: Mapping[str, Enrolled]  # By model. Empty where none may be called.
    secrets: Sequence[str]
    refused: Counter[str] = field(default_factory=Counter)


def sit(hall: Hall, stand: Stand, key: Key, earlier: Sample | None, seat: Seat, halt: Halt) -> Sample:
    """Takes the sample as far as it can go now, and keeps its summary."""
    hall.folder.forget(key)
    settings, allowance = _settings(hall, key), partial(Allowance, hall.total, earlier)
    with (
        open_run(stand.contract, settings, halt, lambda _: None, hall.secrets, allowance) as run,
        answer_readers(run.folder, {"query": run.store.query}),
    ):
        record_start(run, settings.devices)
        strategy = strategy_of(hall.terms.mode, run.store, random.Random(settings.seed))
        _search(hall, stand, key, run, strategy, seat)
        if hall.stage != "generate":
            _ask_kernelbench(stand, run, key)
        run.journal.tell("stop", f"{halt.reason or ''} {halt.detail}".strip())
        sample = sample_of(run.store, key, hall.terms.each, *_status(hall, run, strategy))
    hall.folder.keep(sample)
    _tell_the_rest(hall, sample, halt, strategy)
    return sample


def _settings(hall: Hall, key: Key) -> Settings:
    terms, seed = hall.terms, hall.settings.seed
    (entrant,) = (entrant for entrant in terms.entrants if entrant.label == key.model)
    kind = "models" if isinstance(entrant, ModelMember) else "commands"
    own = {
        "out": hall.folder.run(key),
        "fleet": Fleet.model_validate({"agents": 1, "tuner": has_tuner(terms), kind: [entrant]}),
        "limits": terms.each,
        "strategy": "best-of-n" if terms.mode == "one-shot" else "evolve",
        "seed": None if seed is None else seed * 1_000_003 + key.repeat * 1009,
    }
    return hall.settings.model_copy(update=own)


def _search(hall: Hall, stand: Stand, key: Key, run: Run, strategy: GivingUp, seat: Seat) -> None:
    """Each sample has its own roster, so a prompt that is too long cuts no other sample's context."""
    shared, generating = hall.entries.get(key.model), hall.stage == "generate"
    members = [(shared.member, shared.credentials)] if shared else []
    members += [(TunerMember(), {})] if shared and has_tuner(hall.terms) else []
    roster = Roster(members, run.halt, run.journal.tell, time.monotonic)
    office = Office(run, stand.gate, Admission(run, stand.gate), roster, stand.library, defers=generating)
    recover(office, one_turn=any(model.max_turns == 1 for model in run.settings.fleet.models))
    if generating and run.store.waiting_submissions():
        return
    if shared:
        _pass_on(shared, roster.enrolled[key.model])
    prelude = (lambda: None) if generating else partial(office.admission.despite_faults, stand.screen)
    Search(office, stand.prompter, [seat], strategy).run(prelude)
    run.store.append()
    if shared:
        _pass_on(roster.enrolled[key.model], shared)


def _pass_on(known: Enrolled, to: Enrolled) -> None:
    to.has_answered |= known.has_answered
    to.overrun = max(to.overrun, known.overrun)
    to.not_before = max(to.not_before, known.not_before)


def _ask_kernelbench(stand: Stand, run: Run, key: Key) -> None:
    asked = kernelbench_checks(run.store)
    for candidate in run.store.candidates():
        if candidate.id in asked or not rejection_of(candidate)[0] or run.halt.signalled:
            continue
        passes = candidate.stage != "agent" and stand.passes_kernelbench(candidate.source, key.model)
        word = "unknown" if passes is None else "passed" if passes else "failed"
        run.journal.tell(KERNELBENCH_EVENT, f"{candidate.id} {word}")


def _status(hall: Hall, run: Run, strategy: GivingUp) -> tuple[Status, str]:
    halt, store = run.halt, run.store
    if halt.reason is Stop.USAGE and halt.detail != CUT_SHORT:
        return "left_out", halt.detail
    if halt.signalled or halt.hurried:
        return "unfinished", ""
    is_full = run.budget.spent.candidates >= (hall.terms.each.candidates or float("inf"))
    if not is_full and store.waiting_submissions():
        return "generated" if hall.stage == "generate" else "unfinished", ""
    if is_full or (halt.reason in _OWN_ENDS and halt.detail != CUT_SHORT):
        lost = unjudged(store) if store.best_id() is None else []
        return ("fault", lost[0].latest.findings[0].message) if lost else ("finished", "")
    if halt.reason is Stop.EXHAUSTED and strategy.endings:
        troubles = store.query(
            "SELECT text FROM events WHERE kind IN ('fault', 'retry', 'adapt') ORDER BY elapsed_s"
        )
        return "fault", troubles[-1]["text"] if troubles else "the model did not answer"
    return "unfinished", ""


def _tell_the_rest(hall: Hall, sample: Sample, halt: Halt, strategy: GivingUp) -> None:
    whole, entry = hall.total.halt, hall.entries.get(sample.model)
    if halt.reason in _ENDS_ALL:
        whole.set(halt.reason, halt.detail)
    if halt.hurried:  # Its seat may still be at work.
        whole.set(Stop.MACHINE, f"the work on {sample.problem} did not end")
    if entry and not entry.has_answered and strategy.endings["unanswered"]:
        hall.refused[sample.model] += 1
        if hall.refused[sample.model] >= _REFUSED_SAMPLES:
            whole.set(Stop.MODELS, sample.reason)
