"""Reads columns of the per-frame table, from frames.parquet or from the rows that a live session left."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fleeting.analysis.settings import Status
from fleeting.analysis.signals.columns import SIGNAL_COLUMNS
from fleeting.storage.files import StorageError, describe_error
from fleeting.storage.tables import MEASURES, view_measures

_MEASURE_INDEX = {name: index for index, name in enumerate(MEASURES)}
_SIGNAL_INDEX = {name: index for index, name in enumerate(SIGNAL_COLUMNS)}


@contextmanager
def naming_file_in_errors(path: Path) -> Iterator[None]:
    """Turn an error in reading a Parquet file into a `StorageError`. Arrow's own errors do not name the file."""
    try:
        yield
    except StorageError:
        raise
    except (OSError, ValueError, TypeError, LookupError, pa.ArrowException) as error:
        raise StorageError(f"{path} cannot be read ({describe_error(error)}). Analyse again.") from error


class RowColumns:
    """Gives columns of the per-frame table from the pipeline's rows, which may be memory-mapped.

    It has the same attributes as `ParquetColumns`, and is called in the same way. `signals`, if there are any, are
    the rows' (frames, SIGNAL_COLUMNS), with the neutral face subtracted.
    """

    def __init__(self, rows: NDArray[Any], signals: NDArray[np.float32] | None = None) -> None:
        self.times_s = np.array(rows["time_s"])
        self.statuses = np.array(rows["status"])
        self.video_s = np.empty(0)
        self.has_signals = signals is not None
        self._measures = view_measures(rows)
        self._signals = signals

    def __call__(self, names: Sequence[str], frames: slice) -> NDArray[np.float32]:
        """Return the named `MEASURES` or `SIGNAL_COLUMNS` over a range of frames, as (names, frames)."""
        measures = self._measures[frames]
        if self._signals is None or _SIGNAL_INDEX.keys().isdisjoint(names):
            return np.ascontiguousarray(measures[:, [_MEASURE_INDEX[name] for name in names]].T)
        values = np.empty((len(names), len(measures)), np.float32)
        for name, out in zip(names, values, strict=True):
            if name in _SIGNAL_INDEX:
                out[:] = self._signals[frames, _SIGNAL_INDEX[name]]
            else:
                out[:] = measures[:, _MEASURE_INDEX[name]]
        return values


class _ColumnBlock(NamedTuple):
    """Some columns of consecutive row groups of a Parquet file."""

    names: tuple[str, ...]
    groups: range
    values: NDArray[np.float32]  # (names, rows)


class ParquetColumns:
    """Gives columns of the per-frame table from frames.parquet, and reads no more of it than is asked for.

    The file is open only during a read, since Windows would otherwise not let another analysis replace it.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._metadata = pq.read_metadata(path)
        sizes = [self._metadata.row_group(group).num_rows for group in range(self._metadata.num_row_groups)]
        self._group_starts = np.cumsum([0, *sizes])  # each row group's first frame, and then the number of frames
        self._cached_block: _ColumnBlock | None = None
        self.times_s = self._read_floats("time_s")
        self.has_signals = _SIGNAL_INDEX.keys() <= set(self._metadata.schema.names)

    @cached_property
    def statuses(self) -> NDArray[np.int_]:
        """Each frame's `Status`."""
        with naming_file_in_errors(self._path):
            encoded = pc.dictionary_encode(self._read_column("status")).combine_chunks()
            status_by_code = np.array([Status[str(label).upper()] for label in encoded.dictionary.to_pylist()], int)
            statuses: NDArray[np.int_] = status_by_code[np.from_dlpack(encoded.indices).astype(int)]
        return statuses

    @cached_property
    def video_s(self) -> NDArray[np.float64]:
        """Each frame's timestamp in the video file. It is empty for an input that has none."""
        with naming_file_in_errors(self._path):
            if "video_s" not in self._metadata.schema.names:
                return np.empty(0)
        return self._read_floats("video_s")

    def __call__(self, names: Sequence[str], frames: slice) -> NDArray[np.float32]:
        """Return the named `MEASURES` or `SIGNAL_COLUMNS` over a range of frames, as (names, frames)."""
        start, stop, _ = frames.indices(len(self.times_s))
        last_frame = max(start, stop - 1)
        first_group, last_group = np.searchsorted(self._group_starts, [start, last_frame], "right") - 1
        group_count = len(self._group_starts) - 1
        groups = range(first_group, min(last_group + 1, group_count))

        block = self._cached_block
        if block is None or block.names != tuple(names) or block.groups != groups:
            block = self._read_block(names, groups)
            if len(groups) == 1:  # playback asks for one frame after another, and one group takes little memory
                self._cached_block = block
        block_start = self._group_starts[first_group]
        return block.values[:, start - block_start : stop - block_start]

    def _read_block(self, names: Sequence[str], groups: range) -> _ColumnBlock:
        with naming_file_in_errors(self._path):
            table = self._read(names, groups)
            values = np.empty((len(names), table.num_rows), np.float32)
            for name, out in zip(names, values, strict=True):
                _copy_column(table[name], out)
        return _ColumnBlock(tuple(names), groups, values)

    def _read_floats(self, name: str) -> NDArray[np.float64]:
        with naming_file_in_errors(self._path):
            column = self._read_column(name)
            return _copy_column(column, np.empty(len(column)))

    def _read_column(self, name: str) -> Any:
        return self._read([name], range(self._metadata.num_row_groups))[name]

    def _read(self, names: Sequence[str], groups: range) -> Any:
        with pa.OSFile(str(self._path)) as file:
            parquet = pq.ParquetFile(file, metadata=self._metadata, page_checksum_verification=True)
            return parquet.read_row_groups(list(groups), list(names))


def _copy_column(column: Any, out: NDArray[Any]) -> NDArray[Any]:
    """Copy an Arrow column's chunks into `out`, and return it. Arrow's own `to_numpy` would import pandas."""
    chunks = [np.from_dlpack(chunk) for chunk in column.chunks]
    return np.concatenate([out[:0], *chunks], out=out)  # the empty array allows for a column with no chunks
