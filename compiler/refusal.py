"""The exception by which any part of a build gives up on a candidate."""

from ..plan.finding import Finding

MAX_MESSAGE_CHARACTERS = 4000


class Refusal(Exception):
    """Becomes a finding. With no `line`, it is placed where the candidate was when it was raised."""

    def __init__(self, message: str, *, kind: str = "build", line: int | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.line = line

    @property
    def finding(self) -> Finding:
        return Finding(kind=self.kind, message=shortened(str(self)), line=self.line)


def shortened(message: str) -> str:
    if len(message) <= MAX_MESSAGE_CHARACTERS:
        return message
    half = MAX_MESSAGE_CHARACTERS // 2
    return f"{message[:half]}\n[...]\n{message[-half:]}"
