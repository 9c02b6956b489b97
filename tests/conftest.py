import random
import tracemalloc
from contextlib import contextmanager

import pytest

PIECES = [b"", b"9" * 9, b"9" * 30, b"nan", b"e", b"e999", *(bytes([byte]) for byte in b'\n\r\t :#,;."-0\0\xff')]


@pytest.fixture
def mutations():
    """Seeded copies of a file, each with a few places overwritten, inserted or cut."""

    def mutate(content, count):
        rng = random.Random(0)
        for _ in range(count):
            copy = bytearray(content)
            for _ in range(rng.randint(1, 3)):
                start = rng.randrange(len(copy) + 1)
                copy[start : start + rng.choice([0, 1, 1, 1, 5, 1000])] = rng.choice([*PIECES, rng.randbytes(1)])
            yield bytes(copy)

    return mutate


@pytest.fixture
def peak_memory():
    """A block in which Python and NumPy must never hold more than so many new bytes."""

    @contextmanager
    def watch(below):
        tracemalloc.start()
        try:
            yield
            assert tracemalloc.get_traced_memory()[1] < below
        finally:
            tracemalloc.stop()

    return watch
