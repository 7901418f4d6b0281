"""Reads the rows that a session of an earlier release left in frames.partial, if it never ended.

Results of format version 1 have no signals. Nothing else differs, so their finished tables are read as they are.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.pipeline import ROW

_ROW_1 = np.dtype(
    [
        ("frame", "<i8"),
        ("time_s", "<f8"),
        ("status", "<i4"),
        ("micro_score", "<f4"),
        ("head", "<f4", 6),
        ("centre_px", "<f4", (12, 2)),
        ("displacement_px", "<f4", (12, 2)),
        ("phase", "<f4", 12),
        ("bins", "<f4", (12, 32)),
    ]
)
ROW_BY_VERSION = {1: _ROW_1, 2: ROW}  # a change to `ROW` needs a new version, with the old layout written out here


def migrate_rows(stored: NDArray[Any]) -> NDArray[Any]:
    """Return rows of any version in the pipeline's layout, with NaN for the signals that they lack."""
    if stored.dtype == ROW:
        return stored
    rows = np.empty(len(stored), ROW)
    rows["signals"] = np.nan
    for name in stored.dtype.names or ():
        rows[name] = stored[name]
    return rows
