"""Detects extension modules that lose references to None, True or False.

Before Python 3.12, None can be freed. A wheel that loses a reference to it at each frame aborts a long session.
"""

import gc
import sys

import pytest

skip_if_immortal = pytest.mark.skipif(sys.version_info >= (3, 12), reason="None, True and False are immortal here")


def count_lost_references(work):
    """Return the most references that None, True or False loses when `work` is called a second time."""

    def count_after_work():
        work()
        gc.collect()
        return [sys.getrefcount(value) for value in (None, True, False)]

    first_counts = count_after_work()
    second_counts = count_after_work()
    return max(first - second for first, second in zip(first_counts, second_counts, strict=True))
