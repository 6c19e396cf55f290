"""Knobs, and the combinations of them that a candidate rules out."""

from collections.abc import Iterable
from typing import TypeVar

from ..knobs import RULED_OUT, Knob, distinct, is_knob_value
from ..refusal import Refusal
from .trace import active

T = TypeVar("T")


def knob(name: str, values: Iterable[T]) -> T:
    """The first of `values`. The tuner tries the others by rewriting the candidate's text."""
    choices = list(values)
    if not isinstance(name, str) or not choices:
        raise Refusal('a knob is a name and at least one value: knob("BLOCK", [128, 256])')
    if not all(is_knob_value(choice) for choice in choices):
        raise Refusal(f"the values of knob {name} must be numbers, strings, None, or tuples of those")
    if trace := active():
        declared = Knob(name=name, values=distinct(choices))
        if trace.knobs.setdefault(name, declared).values[0] != choices[0]:
            raise Refusal(f"knob {name} is declared twice, with different defaults")
    return choices[0]


def require(condition: object, reason: str = "") -> None:
    """Rules this combination of knobs out unless `condition` holds. The tuner skips it at no cost."""
    if not condition:
        raise Refusal(reason or "the candidate rules out this combination of knobs", kind=RULED_OUT)
