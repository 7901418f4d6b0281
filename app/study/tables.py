"""A study's two tables. They are made from the results folders as these now are, with their reviews.

Trials from paired markers.
"""

import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleeting.analysis.coding import KINDS, CodedEvent, ReviewStatus, count_events
from fleeting.app import messages
from fleeting.errors import FleetingError
from fleeting.storage.files import write_csv
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.study import ALL_EVENTS, ALL_TRIALS, StudyMember, StudyMembers, Trial
from fleeting.storage.tables import REVIEWED_COLUMNS, Marker, reviewed_cells

STARTS = ("start", "begin", "on", "onset")
ENDS = ("end", "stop", "off", "offset")
_SEPARATORS = " \t_-:/."


def _parsed(text: str) -> tuple[bool, str] | None:
    """Whether it starts a trial, and the rest of its words. The first word is tried, then the last, then the others."""
    words = re.split(f"([{re.escape(_SEPARATORS)}]+)", text.strip())
    for at in (0, len(words) - 1, *range(2, len(words) - 1, 2)):
        word = words[at].casefold()
        inner = 0 < at < len(words) - 1
        if word in STARTS + ENDS and not (inner and word in ("on", "off")):
            return word in STARTS, "".join(words[:at] + words[at + 2 :]).strip(_SEPARATORS)
    return None


def pair_trial_markers(markers: list[Marker]) -> tuple[list[Trial], list[str]]:
    """The trials, and the texts of the markers that lack their other half. A name that comes again is numbered."""
    begun: list[tuple[str, Marker]] = []
    spans = []
    lone = []
    for marker in markers:
        if math.isnan(marker.time_s) or not (parsed := _parsed(marker.text)):
            continue
        starts, name = parsed
        if starts:
            lone += [old.text for known, old in begun if known.casefold() == name.casefold()]
            begun = [*((known, old) for known, old in begun if known.casefold() != name.casefold()), (name, marker)]
            continue
        # An end may give only the first words of the name, or none.
        same = [pair for pair in begun if pair[0].casefold() == name.casefold()]
        begins = [
            pair for pair in begun if re.match(rf"{re.escape(name)}(?![^\W_])" * bool(name), pair[0], re.IGNORECASE)
        ]
        if not (found := same or begins):
            lone.append(marker.text)
            continue
        begun.remove(found[-1])
        spans.append((found[-1][1].time_s, marker.time_s, found[-1][0] or "trial"))
    times = Counter(name for _, _, name in spans)
    so_far = Counter[str]()
    trials = []
    for start_s, end_s, name in sorted(spans):
        so_far[name] += 1
        trials.append(Trial(f"{name} {so_far[name]}" if times[name] > 1 else name, start_s, end_s))
    return trials, lone + [marker.text for _, marker in begun]


_MODEL = "false_alarms_a_minute", "false_alarms_measured_on"
_COUNTS = "reviewed", "unreviewed", "rejected", "reviewed_a_minute", "unreviewed_a_minute"
EVENT_HEADER = ["video", "participant", "condition", "trial", *REVIEWED_COLUMNS, *_MODEL]
TRIAL_HEADER = [
    "participant", "condition", "trial", "video", "start_s", "duration_s", "measured_s",
    *(f"{kind}_{name}" for kind in KINDS for name in _COUNTS), *_MODEL, "note",
]  # fmt: skip
Line = tuple[Any, ...]


@dataclass
class _Cell:
    """One participant's trial in one condition, which may lie in several videos."""

    videos: list[str] = field(default_factory=list)
    starts_s: list[float] = field(default_factory=list)
    duration_s: float = 0.0
    measured_s: float = 0.0
    entries: list[CodedEvent] = field(default_factory=list)
    models: set[tuple[float, str]] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def cells(self) -> Line:
        """Where nothing was measured, nothing is known: the counts are empty, not 0."""
        known = self.measured_s > 0 or bool(self.entries)
        counts = [
            n if known else math.nan
            for three in count_events(self.entries).values()
            for n in (*three, *three.rates(self.measured_s))
        ]
        model = next(iter(self.models)) if len(self.models) == 1 else (math.nan, "several models" * bool(self.models))
        start_s = self.starts_s[0] if len(self.starts_s) == 1 else math.nan
        times_s = (round(time_s, 4) for time_s in (start_s, self.duration_s or math.nan, self.measured_s))
        return "; ".join(dict.fromkeys(self.videos)), *times_s, *counts, *model, " ".join(dict.fromkeys(self.notes))


class StudyTables:
    def __init__(self, root: Path, members: StudyMembers, coder: str | None = None) -> None:
        self.events: list[Line] = []
        self._cells = defaultdict[tuple[str, str, str], _Cell](_Cell)
        for name in sorted(members, key=_naturally):
            try:
                if members[name].failure:
                    raise FleetingError(members[name].failure)
                self._add(name, members[name], ResultsFolder.open(root / name), coder)
            except (ValueError, OSError) as error:
                self._add_failed(name, members[name], str(error))
        keys = sorted(self._cells, key=lambda key: (_naturally(key[0]), _naturally(key[1])))
        self.trials: list[Line] = [(*key, *self._cells[key].cells()) for key in keys]
        self.videos = [self._cells[key].videos for key in keys]  # of each of those rows

    def _add(self, name: str, member: StudyMember, opened: ResultsFolder, coder: str | None) -> None:
        run = opened.run
        (entries, coder, unsettled) = opened.counted(coder)
        participant = member.participant or run.participant or name
        condition = member.condition or run.condition
        trials, lone = (member.trials, []) if member.trials else pair_trial_markers(opened.markers)
        notes = [
            messages.no_face(run), unsettled, *messages.losses(run), "It looks retimed." * bool(run.retimed),
            f"Markers without a pair: {', '.join(lone[:5])}." * bool(lone),
        ]  # fmt: skip
        rate = run.model.false_alarms_a_minute
        model = (math.nan, "not measured") if rate is None else (rate, run.model.measured_on)
        pairs = sorted(((entry.event(opened.clock), entry) for entry in entries), key=lambda pair: pair[0].onset_s)
        onsets_s = [event.onset_s for event, _ in pairs]
        within = defaultdict[int, list[Trial]](list)
        for trial in trials or [Trial("", opened.run.options.start, run.duration_s)]:
            cell = self._cells[participant, trial.condition or condition, trial.name]
            inside = range(bisect_left(onsets_s, trial.start_s) if trials else 0, bisect_left(onsets_s, trial.end_s))
            for index in inside:
                within[index].append(trial)
            cell.videos.append(name)
            cell.starts_s.append(trial.start_s)
            cell.duration_s += trial.end_s - trial.start_s
            cell.measured_s += opened.coverage.seconds(trial.start_s, trial.end_s)
            cell.entries += [pairs[index][1] for index in inside]
            cell.models.add(model)
            late = trial.end_s > run.duration_s + 0.1
            cell.notes += filter(None, [*notes, f"What was analysed ends at {run.duration_s:.2f} s." * late])
        outside = sum(
            index not in within for index, (_, e) in enumerate(pairs) if e.verdict is not ReviewStatus.REJECTED
        )
        for trial in trials * bool(outside):
            self._cells[participant, trial.condition or condition, trial.name].notes.append(
                f"Events of {name} that lie in no trial: {outside}."
            )
        for index, (event, entry) in enumerate(pairs):
            if entry.verdict is not ReviewStatus.REJECTED:
                own = next((trial.condition for trial in within[index] if trial.condition), condition)
                cells = reviewed_cells(event, entry.verdict, coder, entry.spans_ms(opened.clock))
                self.events.append((name, participant, own, "; ".join(t.name for t in within[index]), *cells, *model))

    def _add_failed(self, name: str, member: StudyMember, why: str) -> None:
        for trial in member.trials or [Trial("", 0, 0)]:
            cell = self._cells[member.participant or name, trial.condition or member.condition, trial.name]
            cell.videos.append(name)
            cell.notes.append(f"Not analysed: {why}")

    def write_events(self, path: Path) -> None:
        write_csv(path, EVENT_HEADER, self.events)

    def write_trials(self, path: Path) -> None:
        write_csv(path, TRIAL_HEADER, self.trials)

    def write(self, folder: Path) -> None:
        self.write_events(folder / ALL_EVENTS)
        self.write_trials(folder / ALL_TRIALS)


def _naturally(name: str) -> list[Any]:
    """p2 comes before p10."""
    return [part.zfill(20) if part.isdecimal() else part.casefold() for part in re.split("([0-9]+)", name)]
