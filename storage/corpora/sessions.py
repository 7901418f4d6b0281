"""Sessions and results that were reviewed in the dashboard."""

from fleeting.analysis.action_units import parse_units
from fleeting.analysis.coding import CodedEvent, ReviewStatus, Timebase
from fleeting.analysis.learning.corpus import NONE, TRANSITION_S, UNSURE, Annotation, Corpus, VideoInfo
from fleeting.analysis.take import InputOptions
from fleeting.camera.chunk import FaceSelection
from fleeting.storage.corpora.gathering import CorpusBuilder
from fleeting.storage.corpora.shelf import CorpusFolder
from fleeting.storage.results_folder import RUN
from fleeting.storage.reviews import choose_review
from fleeting.storage.stored_run import StoredRun
from fleeting.storage.study_file import member_of


def _annotation_from_review(entry: CodedEvent, clock: Timebase) -> Annotation:
    """A rejected expression teaches what is none; one that nobody looked at teaches nothing."""
    kind = entry.kind
    if not entry.vouched_for and kind in ("micro", "macro"):
        kind = NONE if entry.verdict is ReviewStatus.REJECTED else UNSURE
    onset, start, end, offset = clock.seconds(entry.moments)
    spans = tuple(span_ms / 1000 or TRANSITION_S for span_ms in entry.spans_ms(clock))
    return Annotation(kind, (onset, start, end, offset), parse_units(entry.aus), entry.label.casefold(), spans)


def load_reviewed_sessions(shelf: CorpusFolder, coder: str | None) -> Corpus | None:
    if not (folders := [folder for folder in shelf.folders if (folder / RUN).is_file()]):
        return None
    gathering, reviews = CorpusBuilder(shelf.root.resolve().name), []
    for folder in folders:
        with gathering.row(str(folder)):
            stored = StoredRun(folder)
            if (review := choose_review(folder, coder)) is None:
                raise ValueError("it has not been reviewed")
            if not (participant := member_of(folder).participant or stored.run.get("participant")):
                raise ValueError("it names no participant. Give one in a manifest, so that people can be kept apart")
            if (path := stored.video()) is None:
                raise ValueError(f"its video, {stored.run['input']}, is not where it was")
            clock, take = Timebase(stored.columns().times_s), InputOptions(**stored.run.get("options", {}))
            choices = tuple(FaceSelection(**choice) for choice in stored.run["choices"])
            footage = VideoInfo(path, stored.run["fps"], float(clock.times_s[-1]), 0, take, choices)
            name = folder.relative_to(shelf.root).as_posix() if folder != shelf.root else folder.resolve().name
            video = gathering.video(name, str(participant).casefold(), footage)
            reviews.append(review.path)
            for entry in review.over([CodedEvent.of(event, clock) for event in stored.events]):
                with gathering.row(f"{folder}, frame {entry.moments[0]:.0f}"):
                    gathering.mark(video, _annotation_from_review(entry, clock))
    return gathering.corpus(*reviews)
