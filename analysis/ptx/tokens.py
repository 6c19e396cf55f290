"""Splits PTX into tokens. As in ptxas, line ends are only white space."""

import re

from .syntax import Unsupported

MAX_TOKENS = 8_000_000

_STRING_OR_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_TOKEN = re.compile(
    r"""[A-Za-z_$%][\w$]*
      | \.[\w$]+(?:::\w+)*
      | 0[xXfFdDbB][0-9a-fA-F]+U?
      | \d+\.\d*(?:[eE][-+]?\d+)? | \d+[eE][-+]?\d+ | \d+U?
      | "[^"\n]*"
      | << | >> | <= | >= | == | != | && | \|\| | [^ \t\r\f]""",
    re.VERBOSE | re.ASCII,
)
_IDENTIFIER = re.compile(r"[A-Za-z][\w$]*|[_$%][\w$]+|_", re.ASCII)


def is_identifier(token: str) -> bool:
    return _IDENTIFIER.fullmatch(token) is not None


def _without_comment(match: re.Match[str]) -> str:
    text = match[0]
    if text[0] == '"':
        # Where this string ends would depend on how escapes are read.
        if text.endswith('\\"'):
            raise Unsupported("a string ends in a backslash")
        return text
    if text[1] == "*" and (len(text) < 4 or not text.endswith("*/")):
        raise Unsupported("a comment is never closed")
    return " " + "\n" * text.count("\n")


class Tokens:
    """A cursor. The empty string stands for the end."""

    def __init__(self, text: str) -> None:
        text = text.rstrip("\0")
        if re.search(r"\0|\r(?!\n)", text):
            raise Unsupported("the text holds a NUL character, or a carriage return that ends no line")
        self._tokens: list[str] = []
        self._lines: list[int] = []
        for number, line in enumerate(_STRING_OR_COMMENT.sub(_without_comment, text).split("\n"), 1):
            found = _TOKEN.findall(line)
            self._tokens += found
            self._lines += [number] * len(found)
            if len(self._tokens) > MAX_TOKENS:
                raise Unsupported(f"the module has more than {MAX_TOKENS:,} tokens")
        self._tokens += ["", ""]
        self._lines += [text.count("\n") + 1] * 2
        self._at = 0
        self.next = self._tokens[0]

    @property
    def line(self) -> int:
        return self._lines[self._at]

    @property
    def after_next(self) -> str:
        return self._tokens[self._at + 1]

    def take(self) -> str:
        token = self.next
        if not token:
            raise self.refusal("the text ends too early")
        self._at += 1
        self.next = self._tokens[self._at]
        return token

    def accept(self, token: str) -> bool:
        if self.next != token:
            return False
        self.take()
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.refusal(f"expected {token!r}, found {self.next[:40]!r}")

    def identifier(self) -> str:
        if not is_identifier(self.next):
            raise self.refusal(f"expected a name, found {self.next[:40]!r}")
        return self.take()

    def string(self) -> str:
        if len(self.next) < 2 or self.next[0] != '"':
            raise self.refusal(f"expected a string, found {self.next[:40]!r}")
        return self.take()[1:-1]

    def refusal(self, reason: str) -> Unsupported:
        return Unsupported(f"PTX line {self.line}: {reason}")
