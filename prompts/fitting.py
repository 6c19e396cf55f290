"""Text that must fit."""

BYTES_PER_TOKEN = 2.8  # Kernel source is dense in symbols; prose has about four.


def clip(text: str, limit: int) -> str:
    """Keeps the start and the end, and says how much lay between."""
    if len(text) <= limit:
        return text
    head, tail = limit * 3 // 4, limit // 4
    return (
        f"{text[:head]}\n[... {len(text) - head - tail} characters left out ...]\n{text[len(text) - tail :]}"
    )
