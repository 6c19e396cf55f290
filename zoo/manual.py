"""Manuals as searchable sections. The PTX manual is NVIDIA's, so the user fetches their own copy."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple

from ..sandbox.errors import UsageError
from .index import Index

PTX_MANUAL_URL = "https://docs.nvidia.com/cuda/parallel-thread-execution/index.html"
_MAX_MANUAL_BYTES = 64 << 20
_ANSWER_CHARACTERS = 12_000
_ALSO = 5
_SUFFIXES = (".md", ".markdown", ".html", ".htm")
_LINK = re.compile(r"\[(.*)\]\(#[^)]*\)")
_HEADING = re.compile(r"#{1,6}[ \t]+(.+)")


class Section(NamedTuple):
    origin: str
    title: str
    text: str

    @property
    def subject(self) -> str:
        """`shfl.sync`, of `9.7.9.6. Data Movement and Conversion Instructions: shfl.sync`."""
        return re.split(r"(?<!:):(?!:)", re.sub(r"^[\d.]+\s+", "", self.title))[-1].strip(" `").lower()


class Manual:
    def __init__(self, sections: Sequence[Section], simulated: Mapping[str, str]) -> None:
        """`simulated` has, for each instruction, the forms that the analyzers model."""
        self._simulated = simulated
        self._sections = sections
        self._index = Index(
            ((s.subject, f"{s.origin} {s.title}", s.text) for s in sections), weights=(8, 3, 1)
        )

    def search(self, words: str) -> list[Section]:
        """A section named for the instruction comes first, whatever modifiers follow it in the query."""
        asked = f"{words.strip().lower()}."

        def length_named(section: Section) -> int:
            names = (name.strip(" `") for name in re.split(r"[,/]", section.subject))
            return max((len(name) for name in names if name and asked.startswith(f"{name}.")), default=0)

        return sorted(
            (self._sections[position] for position in self._index.search(words)),
            key=length_named,
            reverse=True,
        )

    def answer(self, words: str) -> str:
        if not (found := self.search(words)):
            return "Nothing matches."
        best, *others = found[: 1 + _ALSO]
        also = "".join(f"\n- {section.title} ({section.origin})" for section in others)
        text = best.text[:_ANSWER_CHARACTERS] + ("\n[...]" if len(best.text) > _ANSWER_CHARACTERS else "")
        subject = f"{best.subject}."
        forms = "".join(
            rows
            for name, rows in self._simulated.items()
            if subject.startswith(f"{name}.") or name.startswith(subject)
        )
        modelled = (
            f"\n\nThe analyzers model (instruction, types, modifiers):\n{forms.rstrip()}" if forms else ""
        )
        return f"{best.title} ({best.origin})\n\n{text}{modelled}" + (f"\n\nSee also:{also}" if also else "")


def sections_of_markdown(text: str, origin: str) -> Iterator[Section]:
    title, body, in_code = "", [], False
    for line in [*text.splitlines(), None]:
        in_code ^= line is not None and line.lstrip().startswith("```")
        heading = None if line is None or in_code else _HEADING.match(line)
        if line is not None and not heading:
            body.append(line)
            continue
        if title and (joined := re.sub(r"\n\s*\n", "\n\n", "\n".join(body)).strip()):
            yield Section(origin, title, joined)
        title, body = _LINK.sub(r"\1", heading[1]).strip(" #\uf0c1¶") if heading else "", []


class _Markdown(HTMLParser):
    """Just enough of it: headings, code, paragraphs and table rows."""

    _OPENING = {"pre": "\n```\n", "p": "\n", "li": "\n- ", "tr": "\n", "td": " | ", "th": " | ", "br": "\n"}  # noqa: RUF012
    _UNSEEN = ("script", "style", "nav")

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._unseen = 0

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._unseen += tag in self._UNSEEN
        self.parts.append("\n# " if re.fullmatch("h[1-6]", tag) else self._OPENING.get(tag, ""))

    def handle_endtag(self, tag: str) -> None:
        self._unseen -= tag in self._UNSEEN and self._unseen > 0
        self.parts.append("\n```\n" if tag == "pre" else "\n" if re.fullmatch("h[1-6]|p", tag) else "")

    def handle_data(self, data: str) -> None:
        self.parts.append("" if self._unseen else data)


def _as_markdown(text: str) -> str:
    if not re.search(r"<(html|body|h[1-6])\b", text[:100_000], re.I) or _HEADING.match(text.lstrip()):
        return text
    parser = _Markdown()
    parser.feed(text)
    return "".join(parser.parts)


def stored_manual() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shoal" / "ptx-manual.json"


def fetched_sections() -> list[Section]:
    try:
        return [Section(*section) for section in json.loads(stored_manual().read_text())]
    except (OSError, ValueError, TypeError):
        return []


def fetch(source: str = PTX_MANUAL_URL) -> int:
    """Keeps the sections of a URL, a file or a folder, and says how many there are."""
    texts = [_download(source)] if "://" in source else _read(Path(source))
    sections = [s for text in texts for s in sections_of_markdown(_as_markdown(text), origin="PTX manual")]
    # A folder may hold a section both alone and within its chapter.
    sections = list(
        {(_plain(section.title), _plain(section.text)[:80]): section for section in sections}.values()
    )
    if not sections:
        raise UsageError(f"{source} has no sections with headings; the stored manual is unchanged")
    stored = stored_manual()
    stored.parent.mkdir(parents=True, exist_ok=True)
    draft = stored.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps(sections))
    draft.replace(stored)
    return len(sections)


def _plain(text: str) -> str:
    return re.sub(r"\W", "", text)


def _read(path: Path) -> list[str]:
    files = sorted(p for p in path.rglob("*") if p.suffix.lower() in _SUFFIXES) if path.is_dir() else [path]
    try:
        if sum(file.stat().st_size for file in files) > _MAX_MANUAL_BYTES:
            raise UsageError(f"{path} is larger than {_MAX_MANUAL_BYTES >> 20} MiB")
        contents = [file.read_bytes() for file in files]
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    return [
        data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
        for data in contents
    ]


def _download(url: str) -> str:
    import httpx

    data = bytearray()
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=60) as answer:
            for chunk in answer.raise_for_status().iter_bytes():
                data += chunk
                if len(data) > _MAX_MANUAL_BYTES:
                    raise UsageError(f"{url} is larger than {_MAX_MANUAL_BYTES >> 20} MiB")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise UsageError(
            f"cannot download {url}: {error}. A saved copy will do: shoal isa fetch PATH"
        ) from None
    return data.decode(errors="replace")
