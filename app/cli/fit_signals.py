"""Rebuilds the signal model: python -m fleeting.app.cli.fit_signals FACEKIT PORTRAITS

Every second person is left out, so that the model can be tested on their smiles.
"""

from pathlib import Path

import typer

from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.signals.fit import fit_signal_model
from fleeting.analysis.signals.model import MODEL_FILE
from fleeting.app.cli.options import failures_in_one_line
from fleeting.app.cli.terminal import print_info, show_log
from fleeting.storage import face_models
from fleeting.storage.corpora.portraits import read_portraits

FITTED_PEOPLE = slice(1, None, 2)


def rebuild(facekit: Path, portraits: Path, out: Path = MODEL_FILE, seed: int = 0) -> None:
    """Fit the signal model to ICT-FaceKit's shapes and to a folder of neutral and smiling portraits, and save it."""
    with show_log(), failures_in_one_line():
        people = read_portraits(portraits, FaceLandmarker(*face_models.load()), FITTED_PEOPLE)
        fit_signal_model(facekit, people, seed).save(out)
        print_info(f"Saved {out}")


if __name__ == "__main__":
    typer.run(rebuild)
