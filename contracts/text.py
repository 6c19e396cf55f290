"""Reads a user's text file, however it was saved."""

import codecs
import os
import stat

from ..sandbox.errors import UsageError

MAX_FILE_BYTES = 4 << 20

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: str | os.PathLike[str], *, limit_bytes: int = MAX_FILE_BYTES) -> str:
    """The text with Unix line ends and no byte-order mark."""
    try:
        if stat.S_ISDIR(os.stat(path).st_mode):
            raise UsageError(f"{path} is a folder, not a file")
        with open(path, "rb") as file:
            data = file.read(limit_bytes + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > limit_bytes:
        raise UsageError(f"{path} is larger than the limit of {limit_bytes >> 20} MiB")
    text = _decoded(data)
    if text is None or "\0" in text:
        raise UsageError(f"{path} is not a text file; save it as UTF-8")
    return text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _decoded(data: bytes) -> str | None:
    marked = [encoding for mark, encoding in _MARKS if data.startswith(mark)]
    if not marked and b"\0" in data[:2] and data[:2] != b"\0\0":
        marked = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    for encoding in marked or ["utf-8", "cp1252"]:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return None
