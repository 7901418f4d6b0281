"""A study's two tables, of events and of trials. They are made from the results folders and their current reviews."""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fleeting.analysis.coding import KINDS, CodedEvent, ReviewStatus, count_events
from fleeting.app import messages
from fleeting.errors import FleetingError
from fleeting.storage.files import write_csv
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.run_info import RunInfo
from fleeting.storage.study import ALL_EVENTS, ALL_TRIALS, StudyMember, StudyMembers, Trial
from fleeting.storage.tables import REVIEWED_COLUMNS, reviewed_cells
from fleeting.storage.trial_markers import pair_trial_markers

_MODEL_COLUMNS = "false_alarms_a_minute", "false_alarms_measured_on"
_COUNT_COLUMNS = "reviewed", "unreviewed", "rejected", "reviewed_a_minute", "unreviewed_a_minute"
EVENT_HEADER = ["video", "participant", "condition", "trial", *REVIEWED_COLUMNS, *_MODEL_COLUMNS]
TRIAL_HEADER = [
    "participant", "condition", "trial", "video", "start_s", "duration_s", "measured_s",
    *(f"{kind}_{name}" for kind in KINDS for name in _COUNT_COLUMNS), *_MODEL_COLUMNS, "note",
]  # fmt: skip

TIME_DECIMALS = 4
MAX_OVERRUN_S = 0.1  # a trial that ends later than this after its video gets a note
MAX_MARKERS_LISTED = 5

TableRow = tuple[Any, ...]  # the cells of one row


class _FalseAlarms(NamedTuple):
    """The two cells that describe a model."""

    per_minute: float
    measured_on: str


@dataclass
class _TrialTotals:
    """The totals of one participant's trial in one condition, which may lie in several videos."""

    videos: list[str] = field(default_factory=list)
    starts_s: list[float] = field(default_factory=list)
    duration_s: float = 0.0
    measured_s: float = 0.0
    events: list[CodedEvent] = field(default_factory=list)
    models: set[_FalseAlarms] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def cells(self) -> TableRow:
        """Return the trial's row, from its "video" column on."""
        videos = "; ".join(dict.fromkeys(self.videos))
        start_s = self.starts_s[0] if len(self.starts_s) == 1 else math.nan
        times_s = [round(time_s, TIME_DECIMALS) for time_s in (start_s, self.duration_s or math.nan, self.measured_s)]
        note = " ".join(dict.fromkeys(self.notes))
        return videos, *times_s, *self._count_cells(), *self._model_cells(), note

    def _count_cells(self) -> list[float]:
        """Return each kind's counts and rates. Where nothing was measured they are unknown, so empty and not 0."""
        cells: list[float] = []
        for counts in count_events(self.events).values():
            cells += [*counts, *counts.per_minute(self.measured_s)]
        if self.measured_s > 0 or self.events:
            return cells
        return [math.nan] * len(cells)

    def _model_cells(self) -> _FalseAlarms:
        if len(self.models) == 1:
            return next(iter(self.models))
        return _FalseAlarms(math.nan, "several models" if self.models else "")


class StudyTables:
    """The rows of both tables, for the study in `root`, as `coder` reviewed it.

    A member that failed or cannot be read gets rows that say so. A bug in reading one is raised, unless there is an
    `explain_bug`, which takes the member's name and the exception and returns the note for its rows.
    """

    def __init__(
        self,
        root: Path,
        members: StudyMembers,
        coder: str | None = None,
        *,
        explain_bug: Callable[[str, Exception], str] | None = None,
    ) -> None:
        self.events: list[TableRow] = []
        self._totals = defaultdict[tuple[str, str, str], _TrialTotals](_TrialTotals)  # by participant, condition, trial
        for name in sorted(members, key=_natural_order):
            member = members[name]
            if member.failure:
                self._add_failed(name, member, member.failure)
                continue
            try:
                self._add(name, member, ResultsFolder.open(root / name), coder)
            except (FleetingError, OSError) as error:
                self._add_failed(name, member, str(error))
            except Exception as error:
                if explain_bug is None:
                    raise
                self._add_failed(name, member, explain_bug(name, error))

        keys = sorted(self._totals, key=lambda key: (_natural_order(key[0]), _natural_order(key[1])))
        self.trials: list[TableRow] = [(*key, *self._totals[key].cells()) for key in keys]
        self.videos = [self._totals[key].videos for key in keys]  # of each row of `trials`

    def write_events(self, path: Path) -> None:
        """Write the table of events as CSV."""
        write_csv(path, EVENT_HEADER, self.events)

    def write_trials(self, path: Path) -> None:
        """Write the table of trials as CSV."""
        write_csv(path, TRIAL_HEADER, self.trials)

    def write(self, folder: Path) -> None:
        """Write both tables into `folder`, under their usual names."""
        self.write_events(folder / ALL_EVENTS)
        self.write_trials(folder / ALL_TRIALS)

    def _add(self, name: str, member: StudyMember, results: ResultsFolder, coder: str | None) -> None:
        """Add one video to the totals of its trials, and its events to the table of events."""
        video = _Video(name, member, results, coder)
        for trial, indexes in zip(video.trials, video.events_by_trial, strict=True):
            totals = self._totals[video.participant, trial.condition or video.condition, trial.name]
            totals.videos.append(name)
            totals.starts_s.append(trial.start_s)
            totals.duration_s += trial.end_s - trial.start_s
            totals.measured_s += results.coverage.seconds(trial.start_s, trial.end_s)
            totals.events += [video.coded_events[index] for index in indexes]
            totals.models.add(video.false_alarms)
            totals.notes += video.notes
            if trial.end_s > results.run.duration_s + MAX_OVERRUN_S:
                totals.notes.append(f"What was analysed ends at {results.run.duration_s:.2f} s.")

        outside = video.count_events_outside_trials()
        if outside:
            for trial in video.trials:
                totals = self._totals[video.participant, trial.condition or video.condition, trial.name]
                totals.notes.append(f"Events of {name} that lie in no trial: {outside}.")
        self.events += video.event_rows()

    def _add_failed(self, name: str, member: StudyMember, reason: str) -> None:
        for trial in member.trials or [Trial("", 0, 0)]:
            totals = self._totals[member.participant or name, trial.condition or member.condition, trial.name]
            totals.videos.append(name)
            totals.notes.append(f"Not analysed: {reason}")


class _Video:
    """One member's reviewed events, in order of onset, assigned to the trials in which they begin.

    The trials come from the user's table, or else from markers. With neither, the whole video is one nameless trial.
    """

    def __init__(self, name: str, member: StudyMember, results: ResultsFolder, coder: str | None) -> None:
        run = results.run
        self._name = name
        self._clock = results.timebase
        coded_events, self._coder, review_note = results.events_to_count(coder)
        self.participant = member.participant or run.participant or name
        self.condition = member.condition or run.condition
        self.false_alarms = _describe_false_alarms(run)

        pairs = sorted(
            ((coded.to_event(self._clock), coded) for coded in coded_events), key=lambda pair: pair[0].onset_s
        )
        self._events = [event for event, _ in pairs]
        self.coded_events = [coded for _, coded in pairs]

        trials = member.trials
        unpaired_markers: list[str] = []
        if not trials:
            trials, unpaired_markers = pair_trial_markers(results.markers)
        self._has_trials = bool(trials)
        self.trials = trials or [Trial("", run.options.start, run.duration_s)]
        self.notes = _collect_notes(run, review_note, unpaired_markers)

        onsets_s = [event.onset_s for event in self._events]
        self.events_by_trial: list[range] = []  # indexes of the events in each trial
        self._trials_by_event: list[list[Trial]] = [[] for _ in pairs]
        for trial in self.trials:
            first = bisect_left(onsets_s, trial.start_s) if self._has_trials else 0
            indexes = range(first, bisect_left(onsets_s, trial.end_s))
            self.events_by_trial.append(indexes)
            for index in indexes:
                self._trials_by_event[index].append(trial)

    def count_events_outside_trials(self) -> int:
        """Return how many events, other than rejected ones, are in no trial. It is 0 for a video with no trials."""
        if not self._has_trials:
            return 0
        pairs = zip(self.coded_events, self._trials_by_event, strict=True)
        return sum(1 for coded, trials in pairs if not trials and coded.verdict is not ReviewStatus.REJECTED)

    def event_rows(self) -> list[TableRow]:
        """Return a row of the table of events for each event that was not rejected."""
        rows = []
        for event, coded, trials in zip(self._events, self.coded_events, self._trials_by_event, strict=True):
            if coded.verdict is ReviewStatus.REJECTED:
                continue
            condition = next((trial.condition for trial in trials if trial.condition), self.condition)
            trial_names = "; ".join(trial.name for trial in trials)
            cells = reviewed_cells(event, coded.verdict, self._coder, coded.spans_ms(self._clock))
            rows.append((self._name, self.participant, condition, trial_names, *cells, *self.false_alarms))
        return rows


def _describe_false_alarms(run: RunInfo) -> _FalseAlarms:
    rate = run.model.false_alarms_a_minute
    if rate is None:
        return _FalseAlarms(math.nan, "not measured")
    return _FalseAlarms(rate, run.model.measured_on)


def _collect_notes(run: RunInfo, review_note: str, unpaired_markers: list[str]) -> list[str]:
    """Return the notes that every trial of one video gets."""
    notes = [messages.explain_no_face(run), review_note, *messages.list_loss_warnings(run)]
    if run.retimed:
        notes.append("It looks retimed.")
    if unpaired_markers:
        notes.append(f"Markers without a pair: {', '.join(unpaired_markers[:MAX_MARKERS_LISTED])}.")
    return [note for note in notes if note]


def _natural_order(name: str) -> list[str]:
    """Return a sort key that puts p2 before p10."""
    return [part.zfill(20) if part.isdecimal() else part.casefold() for part in re.split("([0-9]+)", name)]
