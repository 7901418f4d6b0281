"""Lets decoding run beside analysis."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetch(chunks: Iterator[T], depth: int = 3) -> Generator[T, None, None]:
    """The same chunks, made in another thread. Its errors are raised here, and closing this stops it."""
    reader = ThreadPoolExecutor(1, "reader")
    try:
        coming = deque(reader.submit(next, chunks, None) for _ in range(depth))
        while (chunk := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, chunks, None))
            yield chunk
    finally:
        reader.shutdown(cancel_futures=True)
