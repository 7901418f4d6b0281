"""Finds a person's neutral face, and measures the signals from it.

The neutral face is only an offset. It is subtracted after the analysis, so the choice of it cannot change an event.
"""

import math
from typing import TypeAlias

import numpy as np

from fleeting.analysis.signals.columns import (
    DEFAULT_EYE_DISTANCE_MM,
    EXPRESSIVENESS,
    LENGTHS,
    MOVEMENTS,
    RAW_SIZE,
    REFERENCE,
    SIGNAL_COLUMNS,
    UNIT_COLUMNS,
    UNITS,
)
from fleeting.arrays import Float32Array, Float64Array
from fleeting.errors import FleetingError

# The raw MOVEMENTS of each face at rest, by that face's REFERENCE. Most recordings follow only one face.
Neutral: TypeAlias = dict[float, Float32Array]

BLOCK_HZ = 10  # signals are averaged into blocks at this rate before the neutral face is sought
MAX_CANDIDATES = 200
MAX_NOISE_MM = 2.0  # the noise is measured while every unit is this near to the neutral face
RUNNING_CANDIDATES = 80  # fewer, because a live frame waits for the answer
RUNNING_UPDATE_BLOCKS = 10
RELAXATION_COST = 5.0  # how much less likely it is to be below the neutral level than above it
EXPRESSIVENESS_COST = 1.0
REST_RADIUS_MM = 0.5  # blocks in which every unit is this near to the neutral face give its level
MIN_REST_FRACTION = 0.05  # if fewer blocks do, the nearest ones count
BASELINE_BLOCKS = 5  # a response is the mean of a second, less the mean of the half second before it
RESPONSE_BLOCKS = 10
MIN_RESPONSES = 10
_SD_PER_MEDIAN_DEVIATION = 1.4826


class SignalSummary:
    """Collects the raw signals of a recording as means over tenths of a second, which take 7 MB an hour."""

    def __init__(self) -> None:
        self._block_numbers: list[int] = []  # of the complete blocks; block k starts at k / BLOCK_HZ seconds
        self._block_means: list[Float32Array] = []
        self._open_number = -1
        self._open_rows: list[Float32Array] = []

    def add(self, times_s: Float64Array, raw: Float32Array) -> None:
        """Add the next frames. `raw` is (frames, RAW_SIZE), and is NaN where a frame was not measured."""
        measured = ~np.isnan(raw[:, REFERENCE])
        raw = raw[measured]
        numbers = _block_numbers(times_s[measured])
        for run in _runs(numbers):
            if numbers[run.start] != self._open_number:
                self._close_block()
                self._open_number = int(numbers[run.start])
            self._open_rows.append(raw[run])

    def resting_neutral(self, max_candidates: int = MAX_CANDIDATES) -> Neutral:
        """Return each face's resting level over the recording so far."""
        _, blocks = self._blocks()
        references = blocks[:, REFERENCE]
        return {float(face): _resting_level(blocks[references == face], max_candidates) for face in set(references)}

    def stretch_neutral(self, start_s: float, end_s: float) -> Neutral:
        """Return the median level between two times. A face that is not seen there keeps its resting level.

        Raise FleetingError if no face was measured in that stretch.
        """
        numbers, blocks = self._blocks()
        middles_s = (numbers + 0.5) / BLOCK_HZ
        blocks = blocks[(middles_s >= start_s) & (middles_s <= end_s)]
        if not len(blocks):
            raise FleetingError(
                f"No face was measured from {start_s:g} to {end_s:g} s, so that stretch cannot be the neutral face."
            )
        references = blocks[:, REFERENCE]
        named = {float(face): _median(blocks[references == face, MOVEMENTS]) for face in set(references)}
        return self.resting_neutral() | named

    def noise_mm(self, eye_distance_mm: float = DEFAULT_EYE_DISTANCE_MM) -> dict[str, float | None]:
        """Return each unit's noise at rest, by its column, or None where there was too little rest to tell.

        The noise is the standard deviation of a response (RESPONSE_BLOCKS less the BASELINE_BLOCKS before them) while
        the face rests. It is estimated from the median deviation, so a few faint movements do not inflate it.
        """
        numbers, blocks = self._blocks()
        units = subtract_neutral(blocks, self.resting_neutral(), eye_distance_mm)[:, UNITS]
        at_rest = _distances(units, np.zeros(len(UNIT_COLUMNS))) <= MAX_NOISE_MM
        length = BASELINE_BLOCKS + RESPONSE_BLOCKS
        starts = np.arange(max(len(blocks) - length + 1, 0))
        unbroken = numbers[starts + length - 1] - numbers[starts] == length - 1
        restless_before = np.concatenate([[0], np.cumsum(~at_rest)])
        starts = starts[unbroken & (restless_before[starts + length] == restless_before[starts])]

        baselines = sum(units[starts + k] for k in range(BASELINE_BLOCKS)) / BASELINE_BLOCKS
        levels = sum(units[starts + k] for k in range(BASELINE_BLOCKS, length)) / RESPONSE_BLOCKS
        noise: dict[str, float | None] = dict.fromkeys(UNIT_COLUMNS)
        for column, responses in zip(UNIT_COLUMNS, np.transpose(levels - baselines), strict=True):
            known = responses[~np.isnan(responses)]
            if len(known) >= MIN_RESPONSES:
                noise[column] = round(_SD_PER_MEDIAN_DEVIATION * float(np.median(np.abs(known))), 4)
        return noise

    def thin(self, max_blocks: int) -> None:
        """Drop every second block if there are too many, which bounds the memory and favours the recent past."""
        if len(self._block_means) > max_blocks:
            del self._block_numbers[1::2]
            del self._block_means[1::2]

    def _close_block(self) -> None:
        if self._open_rows:
            self._block_numbers.append(self._open_number)
            self._block_means.append(_block_mean(self._open_rows))
            self._open_rows = []

    def _blocks(self) -> tuple[Float64Array, Float32Array]:
        """Return the numbers and the (blocks, RAW_SIZE) means of all blocks, with the one that is still open."""
        numbers = list(self._block_numbers)
        means = list(self._block_means)
        if self._open_rows:
            numbers.append(self._open_number)
            means.append(_block_mean(self._open_rows))
        return np.array(numbers, float), np.array(means, np.float32).reshape(-1, RAW_SIZE)


class RunningNeutral:
    """Measures live signals from the resting level so far, which it finds again once a second."""

    def __init__(self, eye_distance_mm: float = DEFAULT_EYE_DISTANCE_MM) -> None:
        self._eye_distance_mm = eye_distance_mm
        self._summary = SignalSummary()
        self._neutral: Neutral = {}
        self._period = -1

    def push(self, times_s: Float64Array, raw: Float32Array) -> Float32Array:
        """Return the (frames, SIGNAL_COLUMNS) signals of the next frames. The size of the chunks changes nothing."""
        signals = np.empty((len(raw), len(SIGNAL_COLUMNS)), np.float32)
        periods = _block_numbers(times_s) // RUNNING_UPDATE_BLOCKS
        for run in _runs(periods):
            if periods[run.start] != self._period:
                self._period = int(periods[run.start])
                self._summary.thin(max_blocks=20 * RUNNING_CANDIDATES)
                self._neutral = self._summary.resting_neutral(RUNNING_CANDIDATES)
            for row in raw[run][~np.isin(raw[run, REFERENCE], list(self._neutral))]:
                if not math.isnan(row[REFERENCE]):  # a new face is taken to be at rest until the next update
                    self._neutral.setdefault(float(row[REFERENCE]), row[MOVEMENTS].copy())
            self._summary.add(times_s[run], raw[run])
            signals[run] = subtract_neutral(raw[run], self._neutral, self._eye_distance_mm)
        return signals


def subtract_neutral(
    raw: Float32Array, neutral: Neutral, eye_distance_mm: float = DEFAULT_EYE_DISTANCE_MM
) -> Float32Array:
    """Return the (frames, SIGNAL_COLUMNS) signals that users see, from (frames, RAW_SIZE) raw ones."""
    signals = raw[:, : len(SIGNAL_COLUMNS)].copy()
    for face, level in neutral.items():
        signals[raw[:, REFERENCE] == face, MOVEMENTS] -= level
    signals[:, LENGTHS] *= eye_distance_mm / DEFAULT_EYE_DISTANCE_MM
    return signals


def _resting_level(blocks: Float32Array, max_candidates: int) -> Float32Array:
    """Return the MOVEMENTS of one face at rest.

    The commonest level will not do, since a smile may fill most of a clip. Evenly spaced blocks are candidates, and the
    one with the lowest cost wins. The cost is low where the other blocks differ in few units and lie above rather than
    below, and where the landmarks look like a resting face. The level is the median of the blocks that are near it.
    """
    candidates = blocks[:: math.ceil(len(blocks) / max_candidates)]
    units = np.nan_to_num(np.where(np.isnan(candidates[:, UNITS]), _median(candidates[:, UNITS]), candidates[:, UNITS]))
    rises = units[None] - units[:, None]  # (candidate, other block, unit)
    sparsity = np.sqrt(np.maximum(rises, -RELAXATION_COST * rises) + 0.1).mean(1).sum(1)
    level = units[np.argmin(sparsity + EXPRESSIVENESS_COST * candidates[:, EXPRESSIVENESS])]
    for _ in range(2):
        distances = _distances(blocks[:, UNITS], level[UNITS])
        near = distances <= max(REST_RADIUS_MM, float(np.quantile(distances, MIN_REST_FRACTION)))
        level = _median(blocks[near, MOVEMENTS])
    return np.where(np.isnan(level), _median(blocks[:, MOVEMENTS]), level)


def _distances(units: Float32Array, level: Float32Array) -> Float32Array:
    """Return how far each row's furthest unit is from a level. A unit that is missing counts as being at that level."""
    return np.asarray(np.abs(np.nan_to_num(units - level)).max(1, initial=0))


def _median(rows: Float32Array) -> Float32Array:
    """Return each column's median without its NaNs. Unlike `np.nanmedian`, this gives NaN for none without warning."""
    ordered = np.sort(rows, axis=0)  # NaN sorts last
    counts = np.count_nonzero(~np.isnan(rows), axis=0)
    columns = np.arange(rows.shape[1])
    return np.asarray((ordered[(counts - 1) // 2, columns] + ordered[counts // 2, columns]) / 2)


def _block_mean(parts: list[Float32Array]) -> Float32Array:
    """Return the mean of a block's rows. If another face was chosen within it, only that face's rows count."""
    rows = np.concatenate(parts)
    face = rows[-1, REFERENCE]
    mean = np.asarray(rows[rows[:, REFERENCE] == face].mean(0))
    mean[REFERENCE] = face
    return mean


def _block_numbers(times_s: Float64Array) -> Float64Array:
    return np.floor(times_s * BLOCK_HZ)


def _runs(values: Float64Array) -> list[slice]:
    """Return the runs of equal values."""
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf)).tolist()
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(values)], strict=False)]
