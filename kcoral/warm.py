"""Keeps a few slow-starting things open, such as a contract's oracle, and closes the least recently used."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")


class Warm(Generic[T]):
    def __init__(self, close: Callable[[T], None], capacity: int = 4) -> None:
        self._close, self._capacity = close, capacity
        self._lock = threading.Lock()
        self._kept: dict[str, T] = {}  # Least recently used first.
        self._users: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._kept)

    @contextmanager
    def using(self, key: str, start: Callable[[], T]) -> Iterator[T]:
        with self._lock:
            thing = self._kept[key] = self._kept.pop(key) if key in self._kept else start()
            self._users[key] += 1
        try:
            yield thing
        finally:
            with self._lock:
                self._users -= Counter([key])
                spare = [other for other in list(self._kept)[: -self._capacity] if not self._users[other]]
            for other in spare:
                self.discard(other)

    def discard(self, key: str) -> None:
        if (thing := self._kept.pop(key, None)) is not None:
            self._close(thing)

    def close(self) -> None:
        for key in list(self._kept):
            self.discard(key)
