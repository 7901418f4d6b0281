"""Writes an evaluation's tables, its features and MEGC submissions."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fleeting.analysis.evaluation.cross_validation import Evaluation
from fleeting.analysis.evaluation.metrics import VideoDetections
from fleeting.analysis.evaluation.samples import FeatureArrays
from fleeting.analysis.events import Event
from fleeting.storage.files import StorageError, atomic_write, write_csv
from fleeting.storage.tables import EVENT_COLUMNS, event_cells

FORMAT_VERSION = 1
ACCOUNT = "evaluation.json"
SCORES = "scores.csv"
PROBLEMS = "problems.csv"
REPORT = "report.html"
_MEGC_TYPES = {"micro": "me", "macro": "mae"}


def check_free(folder: Path, overwrite: bool) -> None:
    if folder.exists() and any(folder.iterdir()) and not (overwrite and (folder / ACCOUNT).exists()):
        cure = ", or add --overwrite" * (folder / ACCOUNT).exists()
        raise StorageError(f"{folder} is not empty. Choose another --out{cure}.")


def all_scores(evaluations: list[Evaluation]) -> pd.DataFrame:
    scores = pd.concat([e.tables["scores"].assign(method=e.method) for e in evaluations], ignore_index=True)
    return scores[["method", *scores.columns.drop("method")]]


class EvaluationFolder:
    """An earlier evaluation's files go, so that none is taken for this one's. No other file is touched."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files = set[str]()
        path = folder / ACCOUNT
        self._earlier = set(json.loads(path.read_bytes()).get("files", ())) if path.exists() else set()
        folder.mkdir(parents=True, exist_ok=True)

    def claim(self, name: str) -> Path:
        """Listed before it is written, so that what an interrupted run leaves can be overwritten."""
        self._files.add(name)
        self._account(self._files | self._earlier, complete=False)
        return self.folder / name

    def add(self, evaluation: Evaluation) -> None:
        for name, table in evaluation.tables.items():
            if name != "scores":
                self._table(f"{evaluation.method}_{name}.csv", table)
        if evaluation.found:
            events = ((f.video.person, f.video.name, *event_cells(e)) for f in evaluation.found for e in f.events)
            self._csv(f"{evaluation.method}_events.csv", ("subject", "video", *EVENT_COLUMNS), events)
            self._submissions(evaluation.method, evaluation.found)

    def add_features(self, method: str, videos: Iterable[tuple[str, dict[int, FeatureArrays]]]) -> None:
        arrays: dict[str, Any] = {
            f"{video}/{index}/{name}": array
            for video, features in videos
            for index, own in features.items()
            for name, array in own.items()
        }
        with atomic_write(self.claim(f"{method}_features.npz")) as draft, draft.open("wb") as file:
            np.savez(file, **arrays)

    def complete(self, evaluations: list[Evaluation], problems: list[str], account: dict[str, Any]) -> None:
        self._table(SCORES, all_scores(evaluations))
        self._csv(PROBLEMS, ["problem"], ([problem] for problem in problems))
        for file in self.folder.iterdir():
            if file.name in self._earlier - self._files:
                file.unlink()
        self._account(self._files, complete=True, **account)

    def _account(self, files: set[str], **account: Any) -> None:
        with atomic_write(self.folder / ACCOUNT) as draft:
            content = {"format_version": FORMAT_VERSION, **account, "files": sorted(files)}
            draft.write_text(json.dumps(content, indent=2) + "\n")

    def _submissions(self, method: str, videos: list[VideoDetections]) -> None:
        """Frames have the corpus's own numbers."""

        def frames(found: VideoDetections, event: Event) -> list[int]:
            footage = found.video.footage
            return [footage.first_number + round(time_s * footage.fps) for time_s in (event.onset_s, event.offset_s)]

        events = [(f, f.video.title, e) for f in videos for e in f.events if e.kind in _MEGC_TYPES]
        self._csv(
            f"{method}_megc2023.csv",
            ("vid", "onset", "offset", "type"),
            ((title, *frames(f, e), _MEGC_TYPES[e.kind]) for f, title, e in events),
        )
        self._csv(
            f"{method}_megc2024.csv",
            ("subject", "video", "onset", "offset", "emotion"),
            ((f.video.subject, title, *frames(f, e), e.label) for f, title, e in events if e.kind == "micro"),
        )

    def _table(self, name: str, table: pd.DataFrame) -> None:
        self._csv(name, table.columns, table.round(5).itertuples(index=False))

    def _csv(self, name: str, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
        write_csv(self.claim(name), header, rows)
