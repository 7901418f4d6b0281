"""A small simulated corpus, and a model of each method that the command has trained on it."""

import numpy as np
import pytest
from typer.testing import CliRunner

from fleeting.app.cli.main import cli
from tests.acts import FPS, micro

METHODS = ["window", "polikovsky", "pfister"]
CLASSES = {4: "=frown", 12: "<b>smile", 17: "pout"}  # by action unit. Two need escaping, in CSV and in HTML.


def run_command(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)))


@pytest.fixture(scope="package")
def corpus(film, tmp_path_factory):
    """Return a folder with three subjects' videos and their table. The subjects are one portrait before three rigs."""
    root = tmp_path_factory.mktemp("corpus")
    rows = ["video,subject,onset_s,apex_s,offset_s,aus,label,fps"]
    for person in range(3):
        script = [micro(unit, 0.5 + 1.2 * k, amplitude=0.035) for k, unit in enumerate([*CLASSES] * 2)]
        np.save(root / f"p{person}.npy", film(script, 7.6, person, eye_px=66 + 4 * person))
        for movement in script:
            times = f"{movement.onset_s},{movement.onset_s + 0.12},{movement.offset_s}"
            rows.append(f"p{person}.npy,p{person},{times},{movement.aus},{CLASSES[int(movement.aus)]},{FPS}")
    (root / "clips.csv").write_text("\n".join(rows))
    return root


@pytest.fixture(scope="package")
def models(corpus):
    """Return each method's model file. Its evaluation is beside it, and its features are in the corpus's `cache`."""
    files = {method: corpus / "out" / f"{method}.npz" for method in METHODS}
    for method, file in files.items():
        done = run_command("train", corpus, "--method", method, "--out", file, "--cache", corpus / "cache")
        assert done.exit_code == 0, done.output
    return files
