"""Writes the folder of an evaluation: its tables, its features, and its submissions to the MEGC challenges.

evaluation.json holds the metadata, and lists the files that the evaluation wrote. When an evaluation is overwritten,
those files are removed, so that none is mistaken for a new one. No other file in the folder is touched.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fleeting.analysis.evaluation.cross_validation import Evaluation
from fleeting.analysis.evaluation.metrics import VideoDetections
from fleeting.analysis.evaluation.samples import FeatureArrays
from fleeting.storage.files import StorageError, atomic_write, write_csv
from fleeting.storage.tables import EVENT_COLUMNS, event_cells

FORMAT_VERSION = 1
METADATA = "evaluation.json"
SCORES = "scores.csv"
PROBLEMS = "problems.csv"
REPORT = "report.html"
DECIMALS = 5  # of the numbers in a table
_MEGC_TYPES = {"micro": "me", "macro": "mae"}


def check_free(folder: Path, overwrite: bool) -> None:
    """Raise `StorageError` unless the folder is new or empty, or holds an evaluation that may be overwritten."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise StorageError(f"{folder} is a file, not a folder. Choose another --out.")
    if not any(folder.iterdir()):
        return
    if not (folder / METADATA).exists():
        raise StorageError(f"{folder} is not empty. Choose another --out.")
    if not overwrite:
        raise StorageError(f"{folder} is not empty. Choose another --out, or add --overwrite.")
    _read_file_list(folder)  # so that a damaged list is refused before the training, not after it


def _read_file_list(folder: Path) -> set[str]:
    """Return the names of the files that an earlier evaluation wrote in this folder, if there was one."""
    path = folder / METADATA
    if not path.exists():
        return set()
    try:
        return {str(name) for name in json.loads(path.read_bytes()).get("files", ())}
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise StorageError(f"{path} is damaged. Empty its folder, or choose another --out.") from error


def all_scores(evaluations: list[Evaluation]) -> pd.DataFrame:
    """Join the methods' scores into one table, whose first column is `method`."""
    tables = [evaluation.tables["scores"].assign(method=evaluation.method) for evaluation in evaluations]
    scores = pd.concat(tables, ignore_index=True)
    return scores[["method", *scores.columns.drop("method")]]


class EvaluationFolder:
    """An evaluation's folder, open for writing. It is marked as incomplete until `complete` is called."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: set[str] = set()
        self._earlier_files = _read_file_list(folder)
        folder.mkdir(parents=True, exist_ok=True)

    def claim(self, name: str) -> Path:
        """List a file in evaluation.json, and return its path.

        A file is listed before it is written, so that whatever an interrupted run leaves can be overwritten.
        """
        self._files.add(name)
        self._write_metadata(self._files | self._earlier_files, {"complete": False})
        return self.folder / name

    def add(self, evaluation: Evaluation) -> None:
        """Write one method's own tables and, if it spotted events, those events and their submissions."""
        for name, table in evaluation.tables.items():
            if name != "scores":
                self._write_table(f"{evaluation.method}_{name}.csv", table)
        if evaluation.detections:
            self._write_events(evaluation.method, evaluation.detections)
            self._write_submissions(evaluation.method, evaluation.detections)

    def add_features(self, method: str, videos: Iterable[tuple[str, dict[int, FeatureArrays]]]) -> None:
        """Write a method's features, given each video's name and features. Each array is called VIDEO/INDEX/NAME."""
        arrays: dict[str, Any] = {}
        for video, features in videos:
            for index, named_arrays in features.items():
                for name, array in named_arrays.items():
                    arrays[f"{video}/{index}/{name}"] = array
        with atomic_write(self.claim(f"{method}_features.npz")) as draft, draft.open("wb") as file:
            np.savez(file, **arrays)

    def complete(self, evaluations: list[Evaluation], problems: list[str], metadata: dict[str, Any]) -> None:
        """Write the scores and the problems, remove an earlier evaluation's files, and mark the folder as complete."""
        self._write_table(SCORES, all_scores(evaluations))
        self._write_csv(PROBLEMS, ["problem"], ([problem] for problem in problems))
        outdated = self._earlier_files - self._files
        for file in self.folder.iterdir():
            if file.name in outdated:
                file.unlink()
        self._write_metadata(self._files, {"complete": True, **metadata})

    def _write_metadata(self, files: set[str], metadata: dict[str, Any]) -> None:
        content = {"format_version": FORMAT_VERSION, **metadata, "files": sorted(files)}
        with atomic_write(self.folder / METADATA) as draft:
            draft.write_text(json.dumps(content, indent=2) + "\n")

    def _write_events(self, method: str, videos: list[VideoDetections]) -> None:
        rows = (
            (detections.video.person, detections.video.name, *event_cells(event))
            for detections in videos
            for event in detections.events
        )
        self._write_csv(f"{method}_events.csv", ("subject", "video", *EVENT_COLUMNS), rows)

    def _write_submissions(self, method: str, videos: list[VideoDetections]) -> None:
        """Write the events in the formats of MEGC 2023 and MEGC 2024, with the corpus's own frame numbers."""
        rows_2023 = []
        rows_2024 = []
        for detections in videos:
            video = detections.video
            info = video.info
            for event in detections.events:
                if event.kind not in _MEGC_TYPES:
                    continue
                onset = info.first_number + round(event.onset_s * info.fps)
                offset = info.first_number + round(event.offset_s * info.fps)
                rows_2023.append((video.title, onset, offset, _MEGC_TYPES[event.kind]))
                if event.kind == "micro":
                    rows_2024.append((video.subject, video.title, onset, offset, event.label))
        self._write_csv(f"{method}_megc2023.csv", ("vid", "onset", "offset", "type"), rows_2023)
        self._write_csv(f"{method}_megc2024.csv", ("subject", "video", "onset", "offset", "emotion"), rows_2024)

    def _write_table(self, name: str, table: pd.DataFrame) -> None:
        self._write_csv(name, table.columns, table.round(DECIMALS).itertuples(index=False))

    def _write_csv(self, name: str, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
        write_csv(self.claim(name), header, rows)
