"""The commands `train` and `evaluate`, on a small simulated corpus."""

import json
import shutil
from dataclasses import replace
from itertools import product
from unittest.mock import Mock

import cv2
import numpy as np
import pandas as pd
import pytest

import fleeting
from fleeting.analysis.evaluation.cross_validation import leave_one_out
from fleeting.analysis.settings import Settings
from fleeting.app.engine import Engine
from fleeting.app.training.experiment import ExperimentConfig, Resources, start_experiments
from fleeting.app.workers import WorkerPool
from fleeting.storage.corpora.detect import load_corpus
from fleeting.storage.evaluation_folder import EvaluationFolder
from fleeting.storage.files import StorageError
from fleeting.storage.model_file import load_model, save_model
from tests.acts import FPS, finals, micro, run
from tests.app.training.conftest import CLASSES, METHODS, run_command


@pytest.mark.parametrize("method", METHODS)
def test_a_trained_model_is_scored_and_then_finds_new_events(models, film, method):
    folder = models[method].with_name(f"{method}-evaluation")
    scores = pd.read_csv(folder / "scores.csv").set_index(["task", "measure"])
    assert scores.value["class", "UAR"] > 0.8
    assert scores.chance["class", "UAR"] == pytest.approx(1 / 3, abs=0.1)
    assert len(pd.read_csv(folder / f"{method}_folds.csv")) == 3
    assert "<b>smile" not in (folder / "report.html").read_text()
    assert ",=frown" not in (folder / f"{method}_predictions.csv").read_text()

    frames = film([micro(12, 0.7, amplitude=0.035), micro(4, 1.9, amplitude=0.035)], 3, 9, eye_px=70)
    result = fleeting.analyze(frames, FPS, model=models[method])
    events = result.events.query("kind == 'micro'")
    assert events.label.tolist() == ["<b>smile", "=frown"]
    np.testing.assert_allclose(events.apex_s, [0.82, 2.02], atol=0.04)
    assert (events.amplitude_px > 0.5).all()
    assert result.run["model"]["false_alarms_a_minute"] == pytest.approx(
        scores.value["spotting micro"].iloc[-1], abs=1e-3
    )
    phases = result.frames.mouth_corner_left_phase
    if method == "polikovsky":
        assert phases[[30, 75, 104 - 9]].tolist() == [0, 1, 3]
    else:
        assert phases.isna().all()

    engine = Engine("cpu", models[method])
    rows, whole = run(engine, frames)
    rows_in_sevens, in_sevens = run(engine, frames, size=7)
    assert (rows.tobytes(), repr(whole)) == (rows_in_sevens.tobytes(), repr(in_sevens))
    alerts = {event.id for event in whole if event.state == "provisional"}
    assert {event.id for event in finals(whole) if event.kind == "micro"} <= alerts


@pytest.mark.parametrize("method", METHODS)
def test_no_test_subject_reaches_training(corpus, models, engine, tmp_path, method):
    """Whatever is done to the left-out person's pixels and labels, their fold's model is the same, byte for byte."""

    def first_folds_model(videos):
        config = ExperimentConfig(
            corpus=replace(original, videos=videos),
            test_people=frozenset(),
            classes_are_units=False,
            settings=Settings(),
            cache=corpus / "cache",
        )
        resources = Resources(backend=engine.backend, backend_reason=engine.backend_reason, pool=WorkerPool(1))
        (experiment,) = start_experiments(config, [method], resources)
        result = experiment.fit_folds(leave_one_out(video.person for video in videos), lambda _: None)
        save_model(tmp_path / "model.npz", result.model(0))
        with np.load(tmp_path / "model.npz") as arrays:
            return {name: array.tobytes() for name, array in arrays.items()}

    def with_one_spoilt(index):
        """Return the videos, with the last one's pixels and partly relabelled annotations in place of one's own."""
        videos = list(original.videos)
        other = videos[2]
        relabelled = tuple(replace(one, actions=((26, (0, 1)),), label="other") for one in other.annotations[:3])
        videos[index] = replace(videos[index], info=other.info, annotations=relabelled + other.annotations[3:])
        return videos

    original = load_corpus(corpus)
    unspoilt = first_folds_model(original.videos)
    assert first_folds_model(with_one_spoilt(0)) == unspoilt
    assert first_folds_model(with_one_spoilt(1)) != unspoilt


def test_methods_that_share_their_passes_score_as_they_do_alone(corpus, models, tmp_path):
    assert run_command("evaluate", corpus, "--out", tmp_path / "out", "--cache", tmp_path / "cache").exit_code == 0
    for method, table in product(METHODS, ("predictions", "events")):
        name = f"{method}_{table}.csv"
        alone = (models[method].with_name(f"{method}-evaluation") / name).read_text("utf-8")
        assert (tmp_path / "out" / name).read_text("utf-8") == alone
        assert alone.count("\n") > 10


def test_shuffled_labels_fall_to_chance(corpus, models, tmp_path):
    options = "--shuffle", "--no-spotting", "--features", "--cache", corpus / "cache"
    assert run_command("evaluate", corpus, "--out", tmp_path, *options).exit_code == 0
    scores = pd.read_csv(tmp_path / "scores.csv").query("measure == 'UAR'").set_index(["task", "method"]).value
    assert (scores["class"] < 0.6).all() and (scores["detection"] < 0.72).all()
    with np.load(tmp_path / "pfister_features.npz") as features:
        assert features["clips/p0.npy/0/tim10"].shape == (89, 2, 3, 59)


def test_tight_crops_that_start_at_the_onset_can_be_learnt_from(corpus, tmp_path):
    rows = ["Subject,Filename,OnsetFrame,ApexFrame,OffsetFrame,Action Units,Estimated Emotion"]
    for person, k in np.ndindex(3, 6):
        frames = np.load(corpus / f"p{person}.npy", "r")
        first = 50 + 120 * k
        eye_px = 66 + 4 * person
        y, x = np.array(frames.shape[1:]) // 2
        folder = tmp_path / "Cropped" / f"sub0{person + 1}" / f"EP0{k}_01"
        folder.mkdir(parents=True)
        for number in range(first, first + 31):
            crop = frames[number, y - round(1.2 * eye_px) : y + round(1.2 * eye_px), x - eye_px : x + eye_px]
            cv2.imwrite(folder / f"reg_img{number}.jpg", cv2.resize(crop, None, fx=1.5, fy=1.5))
        unit = [*CLASSES][k % 3]
        rows.append(f"0{person + 1},EP0{k}_01,{first},{first + 12},{first + 30},{unit},{CLASSES[unit]}")
    (tmp_path / "coding.csv").write_text("\n".join(rows))
    done = run_command("evaluate", tmp_path, "--out", tmp_path / ".out", "--cache", tmp_path / ".cache")
    assert done.exit_code == 0, done.output
    assert "Left out" not in done.output and "first frames" in done.output
    assert (pd.read_csv(tmp_path / ".out/scores.csv").query("task == 'class'").value > 0.7).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table[table.subject != "p0"], "2 subjects"),
        (lambda table: table.assign(label="joy"), "only the class joy"),
        (lambda table: table.assign(kind="macro"), "no micro-expression"),
    ],
)
def test_a_corpus_that_cannot_be_learnt_from_is_refused(corpus, tmp_path, change, cause):
    table = pd.read_csv(corpus / "clips.csv")
    change(table.assign(video=[corpus / name for name in table.video])).to_csv(tmp_path / "t.csv")
    done = run_command("train", tmp_path / "t.csv", "--out", tmp_path / "m.npz")
    assert done.exit_code == 1
    assert cause in done.output
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_a_model_for_other_settings_is_refused(models):
    with pytest.raises(ValueError, match="made for sigma_ms"):
        Engine("cpu", models["polikovsky"], Settings(sigma_ms=3.3))
    assert "exists" in run_command("train", "anything", "--out", models["window"]).output


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_model_with_any_array_damaged_is_refused(models, tmp_path, method):
    with np.load(models[method]) as file:
        arrays = dict(file)
    for name, array in arrays.items():
        if name == "header" or array.size == 0:
            continue
        wrong_values = np.full(array.shape, np.nan if array.dtype.kind == "f" else -7)
        wrong_shape = array[None]
        for damaged in wrong_values, wrong_shape:
            np.savez(tmp_path / "model.npz", **arrays | {name: damaged})
            with pytest.raises(StorageError, match="cannot be used as a model"):
                load_model(tmp_path / "model.npz")


def test_an_interrupted_evaluation_says_so_and_can_be_overwritten(corpus, models, tmp_path, monkeypatch):
    command = "evaluate", corpus, "--method", "window", "--no-spotting", "--cache", corpus / "cache", "--out", tmp_path
    with monkeypatch.context() as patch:
        patch.setattr(EvaluationFolder, "add", Mock(side_effect=KeyboardInterrupt))
        assert run_command(*command, "--features").exit_code != 0
    assert (tmp_path / "window_features.npz").exists()
    assert not json.loads((tmp_path / "evaluation.json").read_text())["complete"]
    assert "add --overwrite" in run_command(*command).output
    assert run_command(*command, "--overwrite").exit_code == 0
    metadata = json.loads((tmp_path / "evaluation.json").read_text())
    assert metadata["complete"] and "window_features.npz" not in metadata["files"]
    assert {file.name for file in tmp_path.iterdir()} == {*metadata["files"], "evaluation.json"}


def test_existing_results_are_scored_and_submitted(video, tmp_path):
    fleeting.analyze(video, out=tmp_path / "results")
    shutil.move(tmp_path / "results", tmp_path / "moved")
    (tmp_path / "truth.csv").write_text(
        f"video;onset_frame;offset_frame\n{video.stem};80;110\n{video.name};400;420\ngone;1;9\n"
    )
    done = run_command("evaluate", tmp_path / "truth.csv", "--results", tmp_path / "moved", "--out", tmp_path / "out")
    assert "row 4: no results folders are of gone" in done.output
    assert pd.read_csv(tmp_path / "out/scores.csv").value[:3].tolist() == [0.5, 0.5, 0.5]
    submitted = pd.read_csv(tmp_path / "out/results_megc2023.csv").sort_values("onset")
    assert (set(submitted.vid), submitted.type.tolist()) == ({video.stem}, ["me", "me", "mae"])
    np.testing.assert_allclose(submitted.onset, [80, 180, 360], atol=6)
    assert json.loads((tmp_path / "out/evaluation.json").read_text())["format_version"] == 1
