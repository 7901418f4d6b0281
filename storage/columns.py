"""Chosen columns of the per-frame results, as arrays, without reading the rest."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fleeting.analysis.status import Status
from fleeting.storage.files import StorageError
from fleeting.storage.tables import MEASURES, measures_of

_INDEX = {name: index for index, name in enumerate(MEASURES)}


@contextmanager
def naming_file_in_errors(path: Path) -> Iterator[None]:
    """Arrow's errors do not say which file they are about."""
    try:
        yield
    except StorageError:
        raise
    except (OSError, ValueError, LookupError, pa.ArrowException) as error:
        raise StorageError(f"{path} cannot be read ({' '.join(str(error).split())}). Analyse again.") from error


class RowColumns:
    """From the pipeline's rows, which may be mapped from a file."""

    def __init__(self, rows: NDArray[Any]) -> None:
        self.times_s, self.statuses = np.array(rows["time_s"]), np.array(rows["status"])
        self._measures, self.video_s = measures_of(rows), np.empty(0)

    def __call__(self, names: Sequence[str], frames: slice) -> NDArray[np.float32]:
        return np.ascontiguousarray(self._measures[frames][:, [_INDEX[name] for name in names]].T)


class ParquetColumns:
    """The file is open only during a read, since Windows would not let another analysis replace it."""

    def __init__(self, path: Path) -> None:
        self._path, self._metadata = path, pq.read_metadata(path)
        sizes = [self._metadata.row_group(group).num_rows for group in range(self._metadata.num_row_groups)]
        self._starts = np.cumsum([0, *sizes])
        self._kept: tuple[tuple[str, ...], range, NDArray[np.float32]] = (), range(0), np.empty((0, 0), np.float32)
        table = self._read(["time_s", "status", "video_s"], range(len(sizes)))  # a column that it lacks is left out
        self.video_s = _joined(table[2], np.empty(table.num_rows)) if table.num_columns > 2 else np.empty(0)
        self.times_s: NDArray[np.float64] = _joined(table["time_s"], np.empty(table.num_rows))
        coded = pc.dictionary_encode(table["status"]).combine_chunks()
        numbers = np.array([Status[label.upper()] for label in coded.dictionary.to_pylist()], int)
        self.statuses = numbers[np.from_dlpack(coded.indices).astype(int)]

    def __call__(self, names: Sequence[str], frames: slice) -> NDArray[np.float32]:
        start, stop, _ = frames.indices(len(self.times_s))
        first, last = np.searchsorted(self._starts, [start, max(start, stop - 1)], "right") - 1
        groups, kept = range(first, min(last + 1, len(self._starts) - 1)), self._kept
        if kept[:2] != (tuple(names), groups):  # playing asks for one frame after another
            with naming_file_in_errors(self._path):
                table = self._read(names, groups)
                values = np.empty((len(names), table.num_rows), np.float32)
                for name, out in zip(names, values, strict=True):
                    _joined(table[name], out)
            kept = tuple(names), groups, values
            self._kept = kept if len(groups) == 1 else self._kept
        return kept[2][:, start - self._starts[first] : stop - self._starts[first]]

    def _read(self, names: Sequence[str], groups: range) -> Any:
        with pa.OSFile(str(self._path)) as file:
            table = pq.ParquetFile(file, metadata=self._metadata, page_checksum_verification=True)
            return table.read_row_groups(list(groups), list(names))


def _joined(column: Any, out: NDArray[Any]) -> NDArray[Any]:
    """`to_numpy` would import pandas."""
    return np.concatenate([out[:0], *map(np.from_dlpack, column.chunks)], out=out)
