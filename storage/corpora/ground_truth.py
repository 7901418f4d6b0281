"""Results folders, paired with the videos of a table of truth or of a corpus."""

from dataclasses import replace
from pathlib import Path, PureWindowsPath

from fleeting.analysis.evaluation.corpus import Corpus, LabelledVideo, VideoInfo
from fleeting.analysis.evaluation.metrics import VideoDetections
from fleeting.errors import FleetingError
from fleeting.storage.corpora import user_data
from fleeting.storage.corpora.builder import CorpusFolder
from fleeting.storage.corpora.detect import is_own_table, load_corpus
from fleeting.storage.files import StorageError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.run_info import RUN


def _parts(path: object) -> tuple[str, ...]:
    return tuple(part.casefold() for part in PureWindowsPath(str(path)).parts)  # which takes either slash


class ResultsToScore:
    def __init__(self, root: Path) -> None:
        self._runs = [ResultsFolder(folder) for folder in CorpusFolder(root).folders if (folder / RUN).is_file()]
        self._by_name: dict[str, list[ResultsFolder]] = {}
        if not self._runs:
            raise StorageError(f"{root} holds no results. Run `fleeting analyze` first.")
        for stored in self._runs:
            source = PureWindowsPath(stored.run.input.casefold())
            for name in {stored.folder.name.casefold(), source.name, source.stem}:
                self._by_name.setdefault(name, []).append(stored)

    def _of(self, path: object) -> ResultsFolder:
        """The results whose input's path ends most like this one."""
        ours = _parts(path)

        def shared(stored: ResultsFolder) -> int:
            theirs = _parts(stored.run.input_path or stored.run.input)
            return max(k for k in range(1, len(ours) + 1) if ours[-k:-1] == theirs[-k:-1])

        named = self._by_name.get(ours[-1]) or self._by_name.get(PureWindowsPath(ours[-1]).stem, [])
        best = [stored for stored in named if shared(stored) == max(map(shared, named))]
        if len(best) != 1:
            raise FleetingError(f"{len(best) or 'no'} results folders are of {path}")
        return best[0]

    def _footage(self, name: str, _: float | None = None) -> VideoInfo:
        return _footage(self._of(name))

    def against(self, truth: Path | None, fps: float | None) -> tuple[Corpus, list[VideoDetections]]:
        """A table needs no videos beside it. Results that the truth does not mention are of videos with no event."""
        if truth is None:
            corpus = Corpus("no truth", [])
        elif (sheet := truth / user_data.TRUTH if truth.is_dir() else truth).is_file() and is_own_table(sheet):
            corpus = user_data.load_user_table(sheet, self._footage, need_subjects=False)
        else:
            corpus = load_corpus(truth, fps)
        by_folder = {stored.folder: stored for stored in self._runs}
        paired = []
        problems = list(corpus.problems)
        for video in corpus.videos:
            try:
                paired.append((video, by_folder.get(video.footage.path) or self._of(video.footage.path.absolute())))
            except ValueError as error:
                problems.append(f"{error}, so it was not scored.")
        if truth and not paired:
            raise StorageError(f"No results folder is of a video in {truth}. {' '.join(problems[:2])}")
        for folder in sorted(by_folder.keys() - {stored.folder for _, stored in paired}):
            subject = by_folder[folder].run.participant or folder.name
            paired.append(
                (
                    LabelledVideo(folder.name, subject, _footage(by_folder[folder]), corpus=corpus.name),
                    by_folder[folder],
                )
            )
        found = [VideoDetections.of(video, stored.events, stored.run.to_dict()) for video, stored in paired]
        return replace(corpus, videos=[video for video, _ in paired], problems=problems), found


def _footage(stored: ResultsFolder) -> VideoInfo:
    return VideoInfo(stored.folder, stored.run.fps, stored.run.duration_s, stored.run.first_number)
