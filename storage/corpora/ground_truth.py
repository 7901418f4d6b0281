"""Pairs stored results with the videos of a corpus or of a table of true events, so that they can be scored."""

from dataclasses import replace
from pathlib import Path, PureWindowsPath

from fleeting.analysis.evaluation.corpus import Corpus, LabelledVideo, VideoInfo
from fleeting.analysis.evaluation.metrics import VideoDetections
from fleeting.errors import FleetingError
from fleeting.storage.corpora import user_data
from fleeting.storage.corpora.builder import CorpusFolder
from fleeting.storage.corpora.detect import is_user_table, load_corpus
from fleeting.storage.files import StorageError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.run_info import RUN


class ResultsToScore:
    """All the results folders under `root`."""

    def __init__(self, root: Path) -> None:
        all_results = [ResultsFolder(folder) for folder in CorpusFolder(root).folders if (folder / RUN).is_file()]
        if not all_results:
            raise StorageError(f"{root} holds no results. Run `fleeting analyze` first.")
        self._by_folder = {results.folder: results for results in all_results}
        # Each is listed under its folder's name, and its input's name with and without the suffix, in lower case.
        self._by_name: dict[str, list[ResultsFolder]] = {}
        for results in all_results:
            input_path = PureWindowsPath(results.run.input.casefold())
            for name in {results.folder.name.casefold(), input_path.name, input_path.stem}:
                self._by_name.setdefault(name, []).append(results)

    def pair_with_truth(self, truth: Path | None, fps: float | None) -> tuple[Corpus, list[VideoDetections]]:
        """Return the labelled videos that have results, and what was detected in each, in the same order.

        Results that the truth does not mention count as videos with no event. So do all of them if there is no truth.
        """
        corpus = self._load_truth(truth, fps)
        pairs = []
        problems = list(corpus.problems)
        for video in corpus.videos:
            path = video.info.path
            try:
                results = self._by_folder[path] if path in self._by_folder else self._find_results(path.absolute())
            except FleetingError as error:
                problems.append(f"{error}, so it was not scored.")
            else:
                pairs.append((video, results))
        if truth and not pairs:
            raise StorageError(f"No results folder is of a video in {truth}. {' '.join(problems[:2])}")

        unmentioned = self._by_folder.keys() - {results.folder for _, results in pairs}
        for folder in sorted(unmentioned):
            results = self._by_folder[folder]
            subject = results.run.participant or folder.name
            video = LabelledVideo(folder.name, subject, _video_info(results), corpus=corpus.name)
            pairs.append((video, results))

        videos = [video for video, _ in pairs]
        detections = [
            VideoDetections.from_run(video, results.events, results.run.to_dict()) for video, results in pairs
        ]
        return replace(corpus, videos=videos, problems=problems), detections

    def _load_truth(self, truth: Path | None, fps: float | None) -> Corpus:
        """Load the true events. A table needs no videos beside it, since the results say all that is needed of them."""
        if truth is None:
            return Corpus("no truth", [])

        def find_video(name: str, _fps: float | None) -> VideoInfo:
            return _video_info(self._find_results(name))

        sheet = truth / user_data.TRUTH if truth.is_dir() else truth
        if sheet.is_file() and is_user_table(sheet):
            return user_data.load_user_table(sheet, find_video, need_subjects=False)
        return load_corpus(truth, fps)

    def _find_results(self, video: str | Path) -> ResultsFolder:
        """Return the results of a video, by its name. Of several, return those whose input's path ends most like it."""
        parts = _split_path(video)
        if not parts:
            raise FleetingError(f"{video} is not a video's name")
        name = parts[-1]
        candidates = self._by_name.get(name) or self._by_name.get(PureWindowsPath(name).stem, [])
        scores = [
            _count_common_parents(parts, _split_path(results.run.input_path or results.run.input))
            for results in candidates
        ]
        best = [results for results, score in zip(candidates, scores, strict=True) if score == max(scores)]
        if len(best) != 1:
            raise FleetingError(f"{len(best) or 'no'} results folders are of {video}")
        return best[0]


def _split_path(path: str | Path) -> list[str]:
    """Return a path's parts in lower case. It may have come from any system, so either slash separates them."""
    return [part.casefold() for part in PureWindowsPath(str(path)).parts]


def _count_common_parents(first: list[str], second: list[str]) -> int:
    """Count the folders that have the same names in two paths, from the innermost outwards until they differ."""
    count = 0
    for first_name, second_name in zip(reversed(first[:-1]), reversed(second[:-1]), strict=False):
        if first_name != second_name:
            break
        count += 1
    return count


def _video_info(results: ResultsFolder) -> VideoInfo:
    """Describe a video from its results alone. The path is that of the results folder."""
    return VideoInfo(results.folder, results.run.fps, results.run.duration_s, results.run.first_number)
