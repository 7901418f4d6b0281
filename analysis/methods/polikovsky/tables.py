"""Makes the tables, and the data of the figures, of Polikovsky et al. 2013, section 5."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fleeting.analysis.evaluation.cross_validation import Indices
from fleeting.analysis.evaluation.metrics import add_chance_level, confusion_table, mean_by_group
from fleeting.analysis.evaluation.samples import Sample
from fleeting.analysis.events import Phase
from fleeting.analysis.methods.polikovsky.features import GROUPS, REGION_GROUPS
from fleeting.analysis.methods.polikovsky.tagging import UNKNOWN, FrameTags
from fleeting.analysis.methods.polikovsky.voting import Section, vote

PHASE_NAMES = np.array([phase.name.lower() for phase in Phase], object)  # the names, by Phase
MISSED = "missed"  # the result of a vote where no section was found, or nothing voted


def _display_name(tag: str) -> str:
    """Return a tag as the tables show it: "AU4" for a unit, or the name of a class."""
    if tag.isdecimal():
        return f"AU{tag}"
    label = tag.removeprefix("class ")
    return label if label else "micro"


def _frame_classes(tags: NDArray[Any], phases: Indices) -> NDArray[np.object_]:
    """Return the name of each pair of a tag and a phase, such as "AU4 onset" or "neutral"."""
    distinct_tags, tag_indices = np.unique(tags.astype(str), return_inverse=True)
    names = [["neutral", *(f"{_display_name(tag)} {phase}" for phase in PHASE_NAMES[1:])] for tag in distinct_tags]
    return np.array(names, object).reshape(-1, len(Phase))[tag_indices, phases]


class TableBuilder:
    """Collects the results for each micro-expression of the test people, and then makes the tables."""

    def __init__(self) -> None:
        self._frames: list[dict[str, Any]] = []  # each clip's columns, with a row for each region of each frame
        self._votes: list[tuple[str, str, str, str]] = []  # subject, group of regions or "face", true, predicted
        self._timings: list[tuple[str, str, float]] = []  # subject, phase, error in milliseconds

    def add_frames(self, sample: Sample, truth: FrameTags, tags: NDArray[np.str_], phases: Indices) -> None:
        """Record the tags, by name, and the phases that were predicted for a clip. Both are (frames, regions)."""
        scored = truth.tags != UNKNOWN
        _, regions = scored.nonzero()
        columns = {
            "subject": np.full(scored.sum(), sample.person, object),
            "group": np.array(GROUPS, object)[REGION_GROUPS[regions]],
            "unit": np.array([_display_name(tag) if tag else "none" for tag in truth.tags[scored]], object),
            "phase": PHASE_NAMES[truth.phases[scored]],
            "step": truth.steps[scored],
            "true": _frame_classes(truth.tags[scored], truth.phases[scored]),
            "neighbour": _frame_classes(truth.event_tags[scored], truth.other_phases[scored]),
            "predicted": _frame_classes(tags[scored], phases[scored]),
        }
        self._frames.append(columns)

    def add_votes(self, sample: Sample, truth: FrameTags, section: Section | None, tag_names: tuple[str, ...]) -> None:
        """Record the vote of each region that truly moved, and of the whole face, in the section found for a clip."""
        middle_frame = np.abs(sample.features["times_s"] - np.mean(sample.annotation.boundaries_s)).argmin()
        moved = {region: tag for region, tag in enumerate(truth.event_tags[middle_frame]) if tag not in ("", UNKNOWN)}
        if not moved:
            return
        for region, tag in moved.items():
            winner = MISSED
            if section:
                totals = vote(section.tags[:, region], section.phases[:, region], len(tag_names))
                if totals.any():
                    winner = _display_name(tag_names[totals.argmax()])
            self._votes.append((sample.person, GROUPS[REGION_GROUPS[region]], _display_name(tag), winner))

        # Where several units were coded, any of them is right for the face.
        winner = _display_name(tag_names[section.winner]) if section else MISSED
        coded_units = [str(unit) for unit, _ in sample.annotation.actions]
        accepted = {_display_name(tag) for tag in [*moved.values(), *coded_units]}
        true = winner if winner in accepted else min(accepted)
        self._votes.append((sample.person, "face", true, winner))

    def add_timing(self, sample: Sample, section: Section) -> None:
        """Record the error in the duration of each phase of the section found for a clip."""
        durations_s = np.diff(section.boundaries_s(sample.fps))
        errors_ms = 1000 * np.abs(durations_s - np.diff(sample.annotation.boundaries_s))
        for phase, error_ms in zip(PHASE_NAMES[1:], errors_ms, strict=True):
            self._timings.append((sample.person, phase, error_ms))

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables by name. There are none if nothing was tested."""
        if not self._votes:
            return {}
        return self._voting_tables() | self._frame_tables() | self._timing_tables()

    def _voting_tables(self) -> dict[str, pd.DataFrame]:
        votes = pd.DataFrame(self._votes, columns=["subject", "voter", "true", "predicted"])
        votes = add_chance_level(votes, ["voter"])
        votes["level"] = np.where(votes["voter"] == "face", "face", "region")
        return {
            "voting": mean_by_group(votes, ["level"]),
            "voting_by_unit": mean_by_group(votes.rename(columns={"true": "unit"}), ["level", "unit"]),
        }

    def _frame_tables(self) -> dict[str, pd.DataFrame]:
        columns = {name: np.concatenate([clip[name] for clip in self._frames]) for name in self._frames[0]}
        frames = add_chance_level(pd.DataFrame(columns), ["group"])
        # Tolerant scoring also accepts, within a transition, the class across the boundary.
        tolerant = frames.assign(right=frames["right"] | (frames["predicted"] == frames["neighbour"]))
        both_scorings = pd.concat([frames.assign(scoring="strict"), tolerant.assign(scoring="tolerant")])

        near_events = frames[frames["step"] >= 0]
        errors = near_events.assign(wrong=~near_events["right"], chance=1 - near_events["chance"])
        during_events = errors[errors["phase"] != "neutral"]
        # `mean_by_group` resamples by the column `subject`, so the groups need a copy of it.
        by_person = mean_by_group(during_events.assign(person=during_events["subject"]), ["person", "phase"], "wrong")
        return {
            "frames_by_phase": mean_by_group(both_scorings, ["phase", "scoring"]),
            "frames_by_unit": mean_by_group(both_scorings, ["group", "unit", "phase", "scoring"]),
            "frame_confusion": confusion_table(frames, ["group"]),
            "errors_by_subject": by_person.rename(columns={"person": "subject"}),
            "errors_along_event": mean_by_group(errors, ["step"], "wrong"),
        }

    def _timing_tables(self) -> dict[str, pd.DataFrame]:
        timings = pd.DataFrame(self._timings, columns=["subject", "phase", "error_ms"]).assign(chance=np.nan)
        return {"phase_timing_error_ms": mean_by_group(timings, ["phase"], "error_ms").assign(chance=np.nan)}
