"""From an exception in the candidate's build to a finding at the candidate's line."""

import re
import traceback
from collections.abc import Iterator

from pydantic import ValidationError

from ...plan.finding import CANDIDATE_FILE, Finding
from ..refusal import Refusal, shortened
from .trace import is_candidate

_PATH = re.compile(rf"(?:/[^\s/\"':]+)+/{re.escape(CANDIDATE_FILE)}")
_PLACE = re.compile(rf"{re.escape(CANDIDATE_FILE)}:(\d+)")


def finding_for(error: BaseException) -> Finding:
    refusal = next((cause for cause in _causes(error) if isinstance(cause, Refusal)), None)
    if refusal is not None:
        return refusal.finding.model_copy(update={"line": refusal.line or _line(refusal) or _line(error)})
    message = _PATH.sub(CANDIDATE_FILE, _message(error))
    named = _PLACE.search(message)
    kind = "limit" if isinstance(error, MemoryError) else "build"
    return Finding(kind=kind, message=shortened(message), line=int(named[1]) if named else _line(error))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__


def _message(error: BaseException) -> str:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    if any(file.endswith("cpp_extension.py") for file in files):
        return "a C++ extension cannot be traced; launch its device code through shoal.compiler.cuda"
    match error:
        case SystemExit():
            return f"the candidate exits (status {error.code}) before its Plan is complete"
        case MemoryError():
            return "the build ran out of memory"
        case SyntaxError():
            return f"{type(error).__name__}: {error.msg}"
        case ValidationError():
            return f"not a valid {error.title}: {error.errors()[0]['msg'].removeprefix('Value error, ')}"
    return "".join(traceback.format_exception_only(error)).strip()


def _line(error: BaseException) -> int | None:
    if isinstance(error, SyntaxError) and is_candidate(error.filename or ""):
        return error.lineno
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if is_candidate(frame.f_code.co_filename)]
    return lines[-1] if lines else None
