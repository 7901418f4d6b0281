"""Checks the signals on real portraits with simulated motion: python -m benchmarks.signals PORTRAITS [smiles|drift]

`smiles` scales each person's own photographed smile down to a few millimetres. `drift` follows one resting face for
ten minutes. Both use only people whom the signal model was not fitted to.
"""

import argparse
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

import fleeting
from benchmarks.harness import print_row
from fleeting.analysis.signals.columns import DEFAULT_EYE_DISTANCE_MM, SIGNAL_UNITS, UNIT_COLUMNS, UNITS
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement, draw_script
from fleeting.app.engine import Engine
from fleeting.camera.chunk import Chunk
from fleeting.storage.corpora.portraits import read_portraits

UNFITTED_PEOPLE = slice(0, None, 2)
RIG = Rig(fps=30, eye_px=80)  # with the default sensor noise, head motion and glances

PEAKS_MM = np.array([0.5, 1, 2, 5])
LOWER_COLUMNS = [column for unit, column in zip(SIGNAL_UNITS, UNIT_COLUMNS, strict=True) if unit >= 9]
SMILE = LOWER_COLUMNS.index("au12_mm")
REST_S = 0.8  # before each smile
BASELINE_S = 0.5  # the end of that rest, from which a response is measured
RAMP_S = 0.2
HOLD_S = 0.5
TRIAL_S = REST_S + RAMP_S + HOLD_S + RAMP_S

DRIFT_MINUTES = 10
CHUNK_FRAMES = 256


class SmilingScene(Scene):
    """A video in which the person's own smile moves their neutral portrait, once for each of `PEAKS_MM`.

    `smiles` holds those movements, by size. They are performed in a random order.
    """

    def __init__(self, rng, portrait):
        super().__init__(rng, portrait, [], RIG, seconds=len(PEAKS_MM) * TRIAL_S + REST_S)
        self.smiles = []
        for peak_mm, place in zip(PEAKS_MM, rng.permutation(len(PEAKS_MM)), strict=True):
            times_s = place * TRIAL_S + np.cumsum([REST_S, RAMP_S, HOLD_S, RAMP_S])
            self.smiles.append(Movement("macro", (), peak_mm / DEFAULT_EYE_DISTANCE_MM, *times_s))

        # The photographs' flow and the renderer both give a displacement where the skin arrives. A smaller smile
        # arrives elsewhere, so the field is scaled where the skin starts.
        from_rest = self._carry(self._smile_field, 1)
        from_rest /= np.linalg.norm(from_rest, axis=-1).max()
        fields = [self._carry(from_rest * np.float32(smile.amplitude), -1) for smile in self.smiles]
        levels = [smile.levels(self.times_s) for smile in self.smiles]
        self._animation = replace(
            self._animation,
            fields=self._animation.fields + fields,
            levels=np.column_stack([self._animation.levels, *levels]),
        )

    def _carry(self, field, direction):
        """Return a displacement field as seen from its other end: 1 for the skin's start, and -1 for its arrival."""
        origin = self._grid_uv[0, 0]
        spacing = self._grid_uv[1, 1] - origin
        carried = np.zeros_like(field)
        for _ in range(12):
            positions = (self._grid_uv + direction * carried[..., :2] - origin) / spacing
            carried = (carried + cv2.remap(field, positions, None, cv2.INTER_LINEAR)) / 2
        return carried


def measure_smiles(portrait, seed):
    """Return the (PEAKS_MM, LOWER_COLUMNS) responses to one person's smiles, in millimetres."""
    scene = SmilingScene(np.random.default_rng(seed), portrait)
    signals = fleeting.analyze(np.array(list(scene.frames())), RIG.fps, backend="cpu", pictures=False).signals
    responses = []
    for smile in scene.smiles:
        before = signals.time_s.between(smile.onset_s - BASELINE_S, smile.onset_s)
        held = signals.time_s.between(smile.apex_start_s, smile.apex_end_s)
        responses.append(signals.loc[held, LOWER_COLUMNS].mean() - signals.loc[before, LOWER_COLUMNS].mean())
    return np.array(responses)


def report_smiles(engine, folder):
    people = [person for person in read_portraits(folder, engine.landmarker, UNFITTED_PEOPLE) if person.smile]
    if not people:
        raise SystemExit(f"{folder} holds no pair of NAME_neutral and NAME_smiling images to test on.")
    responses = np.array([measure_smiles(person, seed) for seed, person in enumerate(people)])
    smiles = responses[..., SMILE]
    largest = np.nan_to_num(np.abs(responses)).argmax(-1)
    is_right = (largest == SMILE) & (smiles > 0)

    print(f"The real smiles of {len(people)} people, scaled down. The motion is simulated.")
    for index, peak_mm in enumerate(PEAKS_MM):
        others = sorted(LOWER_COLUMNS[column] for column in largest[~is_right[:, index], index])
        print_row(
            f"{peak_mm:g} mm: AU 12 is the largest lower-face signal",
            f"{is_right[:, index].mean():.0%}",
            " ".join(others),
        )
        print_spread(f"{peak_mm:g} mm: gain", smiles[:, index] / peak_mm)
    slopes = smiles @ PEAKS_MM / (PEAKS_MM @ PEAKS_MM)
    print_spread("Correlation with the scale", [np.corrcoef(row, PEAKS_MM)[0, 1] for row in smiles])
    print_spread("Furthest from a line through zero, mm", np.abs(smiles - np.outer(slopes, PEAKS_MM)).max(1))
    print_row("Smiles with no AU 12 measured", str(np.isnan(smiles).sum()))


def print_spread(name, values):
    """Print the median over people, and the range."""
    print_row(name, f"{np.nanmedian(values):.3f}", f"median; {np.nanmin(values):.3f} to {np.nanmax(values):.3f}")


def stream_units(engine, frames):
    """Return the (frames, UNIT_COLUMNS) raw signals of an iterator of frames, holding one chunk at a time."""
    pipeline = engine.make_pipeline(RIG.fps)
    units = []
    pushed = 0
    while pixels := list(islice(frames, CHUNK_FRAMES)):
        ids = pushed + np.arange(len(pixels))
        update = pipeline.push(Chunk(np.array(pixels), ids / RIG.fps, ids, np.zeros(len(ids), bool), bit_depth=8))
        units += [rows["signals"][:, UNITS].copy() for rows in update.rows]
        pushed += len(pixels)
    units += [rows["signals"][:, UNITS] for rows in pipeline.finish().rows]
    return np.concatenate(units)


def report_drift(engine, folder):
    """Print how far the raw signals wander. The neutral face is a constant offset, so it would change nothing."""
    (person,) = read_portraits(folder, engine.landmarker, slice(1))
    rng = np.random.default_rng(0)
    seconds = 60 * DRIFT_MINUTES
    blinks = [movement for movement in draw_script(rng, seconds, RIG.eye_px) if movement.kind == "blink"]
    units = stream_units(engine, Scene(rng, person, blinks, RIG, seconds).frames())
    half_minutes = np.nanmean(units.reshape(2 * DRIFT_MINUTES, -1, len(UNIT_COLUMNS)), axis=1)
    minutes = np.nanmean(units.reshape(DRIFT_MINUTES, -1, len(UNIT_COLUMNS)), axis=1)

    print(f"{DRIFT_MINUTES} minutes of one resting face, with {len(blinks)} blinks. The motion is simulated.")
    print_over_units("Last half minute less the first", np.abs(half_minutes[-1] - half_minutes[0]))
    print_over_units("Range of the minutes' means", np.ptp(minutes, axis=0))
    print_row("Values measured", f"{np.isfinite(units).mean():.1%}")


def print_over_units(name, values_mm):
    print_row(f"{name}, largest", f"{values_mm.max():.3f} mm", UNIT_COLUMNS[values_mm.argmax()])
    print_row(f"{name}, median", f"{np.median(values_mm):.3f} mm")


def main():
    parts = {"smiles": report_smiles, "drift": report_drift}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("portraits", type=Path)
    parser.add_argument("part", nargs="?", choices=list(parts), help="by default, both")
    arguments = parser.parse_args()
    engine = Engine("cpu")
    for name, report in parts.items():
        if arguments.part in (None, name):
            report(engine, arguments.portraits)


if __name__ == "__main__":
    main()
