"""The tables and figures of Polikovsky et al. 2013, section 5."""

from typing import Any

import numpy as np
import pandas as pd

from fleeting.analysis.events import Phase
from fleeting.analysis.face.geometry import Float64Array
from fleeting.analysis.learning.folds import Indices
from fleeting.analysis.learning.intervals import confusion, rates, with_chance
from fleeting.analysis.learning.samples import Sample
from fleeting.analysis.learning.tagging import UNKNOWN, FrameTags
from fleeting.analysis.methods.cubes import GROUP_OF, GROUPS
from fleeting.analysis.methods.polikovsky import PolikovskyClassifier
from fleeting.analysis.methods.voting import Section, vote

PHASES = np.array([phase.name.lower() for phase in Phase], object)
MISSED = "missed"


def _named(tag: str) -> str:
    return f"AU{tag}" if tag.isdecimal() else tag.removeprefix("class ") or "micro"


def _classes(tags: Any, phases: Indices) -> Any:
    names, own = np.unique(tags.astype(str), return_inverse=True)
    table = np.array([["neutral", *(f"{_named(tag)} {phase}" for phase in PHASES[1:])] for tag in names], object)
    return table.reshape(-1, len(Phase))[own, phases]


class TableBuilder:
    """Takes each test stretch's frames, and its section."""

    def __init__(self) -> None:
        self._frames: list[dict[str, Any]] = []
        self._votes: list[tuple[str, str, str, str]] = []
        self._timings: list[tuple[str, str, float]] = []

    def add(
        self,
        model: PolikovskyClassifier,
        sample: Sample,
        truth: FrameTags,
        tags: Indices,
        phases: Indices,
        section: Section | None,
    ) -> None:
        if not sample.positive:
            return
        scored = truth.tags != UNKNOWN
        self._frames.append({
            "subject": np.full(scored.sum(), sample.person, object),
            "group": np.array(GROUPS, object)[GROUP_OF[scored.nonzero()[1]]],
            "unit": np.array([_named(tag) if tag else "none" for tag in truth.tags[scored]], object),
            "phase": PHASES[truth.phases[scored]],
            "step": truth.steps[scored],
            "true": _classes(truth.tags[scored], truth.phases[scored]),
            "neighbour": _classes(truth.own_tags[scored], truth.other_phases[scored]),
            "predicted": _classes(np.array(model.tags)[tags[scored]], phases[scored]),
        })  # fmt: skip
        middle = truth.own_tags[np.abs(sample.features["times_s"] - np.mean(sample.mark.boundaries_s)).argmin()]
        cubes = {region: tag for region, tag in enumerate(middle) if tag not in ("", UNKNOWN)}
        for region, tag in cubes.items():
            totals = (
                vote(section.tags[:, region], section.phases[:, region], len(model.tags)) if section else np.zeros(1)
            )
            won = _named(model.tags[totals.argmax()]) if totals.any() else MISSED
            self._votes.append((sample.person, GROUPS[GROUP_OF[region]], _named(tag), won))
        if cubes:  # where several units were coded, any of them is right
            won = _named(model.tags[section.winner]) if section else MISSED
            right = sorted({*map(_named, cubes.values()), *(_named(str(unit)) for unit, _ in sample.mark.actions)})
            self._votes.append((sample.person, "face", won if won in right else right[0], won))
        if section:
            self._time(sample, section.boundaries_s(sample.fps))

    def _time(self, sample: Sample, boundaries_s: Float64Array) -> None:
        errors_ms = 1000 * np.abs(np.diff(boundaries_s) - np.diff(sample.mark.boundaries_s))
        self._timings += [(sample.person, phase, error) for phase, error in zip(PHASES[1:], errors_ms, strict=True)]

    def tables(self) -> dict[str, pd.DataFrame]:
        if not self._votes:
            return {}
        columns = {name: np.concatenate([part[name] for part in self._frames]) for name in self._frames[0]}
        frames = with_chance(pd.DataFrame(columns), ["group"])
        lenient = frames.assign(right=frames["right"] | (frames["predicted"] == frames["neighbour"]))
        both = pd.concat([frames.assign(scoring="strict"), lenient.assign(scoring="tolerant")])
        errors = frames[frames["step"] >= 0].assign(wrong=lambda f: ~f["right"], chance=lambda f: 1 - f["chance"])
        during = errors[errors["phase"] != "neutral"].assign(who=lambda f: f["subject"])
        votes = with_chance(pd.DataFrame(self._votes, columns=["subject", "cube", "true", "predicted"]), ["cube"])
        votes["level"] = np.where(votes["cube"] == "face", "face", "region")
        timings = pd.DataFrame(self._timings, columns=["subject", "phase", "error_ms"]).assign(chance=np.nan)
        return {
            "voting": rates(votes, ["level"]),
            "voting_by_unit": rates(votes.rename(columns={"true": "unit"}), ["level", "unit"]),
            "frames_by_phase": rates(both, ["phase", "scoring"]),
            "frames_by_unit": rates(both, ["group", "unit", "phase", "scoring"]),
            "frame_confusion": confusion(frames, ["group"]),
            "errors_by_subject": rates(during, ["who", "phase"], "wrong").rename(columns={"who": "subject"}),
            "errors_along_event": rates(errors, ["step"], "wrong"),
            "phase_timing_error_ms": rates(timings, ["phase"], "error_ms").assign(chance=np.nan),
        }
