"""Each file that fleeting parses, damaged at random, gives a result or a clear error, soon and in little memory.

A clear error is a `FleetingError` or an `OSError`, on one line, that names the file or its folder. The environment
variable FLEETING_FUZZ sets how many times each file is damaged.
"""

import io
import json
import os
import shutil
import time
import tracemalloc
import warnings
import zipfile
from random import Random

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fleeting
from fleeting.analysis.action_units import format_units, normalize_facs_code, parse_annotation
from fleeting.analysis.pipeline import skipped_rows
from fleeting.analysis.settings import Status
from fleeting.app.report.results import write_report
from fleeting.camera.files.inputs import open_input
from fleeting.errors import FleetingError
from fleeting.storage.config import read_config
from fleeting.storage.corpora.detect import load_corpus
from fleeting.storage.model_file import load_model
from fleeting.storage.regions_file import load_regions
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.run_info import FORMAT_VERSION
from tests.test_stored import STORED

ROUNDS = int(os.environ.get("FLEETING_FUZZ", 6))
MAX_SECONDS = 20
MAX_BYTES = 300e6
ODD_VALUES = [None, True, -1, 0, 1e-9, 1e300, 10**30, float("nan"), "", "x", "../x", [], [[]], {}, {"a": 1}]
ODD_BYTES = [b'"', b",", b";", b"\n", b"\0", b"-", b"9" * 25, b"1e999", b"nan", b"\xff", b"[" * 2000, b"=", b"."]
TABLE = "video,subject,onset_s,apex_frame,offset_s,aus,label,kind,fps\nsitting.mp4,p1,0.45,14,0.75,4+L12,joy,micro,25\n"
TOML = (
    'fps = 240\nface = "left"\nneutral = "0-2.5"\neye_distance_mm = 60\nregions = "regions.json"\n'
    "[settings]\nsensitivity = 0.6\nmin_eye_px = 50\n"
)
SIMULATION = {"format_version": 1, "videos": {"../sitting.mp4": {"subject": "p1"}}}


def damage_bytes(rng, content):
    """Delete, replace or repeat up to three runs of bytes, often near the start, where headers are."""
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        reach = len(content) if rng.random() < 0.6 else min(len(content), 200)
        start = rng.randrange(reach + 1)
        length = rng.choice([0, 1, 1, 4, 30, len(content)])
        run = slice(start, start + length)
        content[run] = rng.choice([b"", rng.randbytes(min(length, 8)), rng.choice(ODD_BYTES), content[run] * 2])
    return bytes(content)


def damage_value(rng, value):
    """Delete or replace one item, at any depth, of a JSON value."""
    has_items = isinstance(value, dict | list) and value
    if not has_items or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.2:
        del value[key]
    else:
        value[key] = damage_value(rng, value[key])
    return value


def damage_file(rng, name, content):
    """Damage a file, mostly within its own structure, so as to get past a checksum or a syntax check."""
    if rng.random() < 0.3 or not name.endswith((".json", ".jsonl", ".npz", ".xlsx")):
        return damage_bytes(rng, content)
    if name.endswith(".json"):
        return json.dumps(damage_value(rng, json.loads(content))).encode()
    if name.endswith(".jsonl"):
        lines = content.splitlines()
        index = rng.randrange(len(lines))
        lines[index] = damage_file(rng, ".json", lines[index])
        return b"\n".join([*lines, b""])

    out = io.BytesIO()
    if name.endswith(".npz") and rng.random() < 0.6:
        arrays = dict(np.load(io.BytesIO(content)))
        header = damage_value(rng, json.loads(str(arrays["header"])))
        np.savez(out, **arrays | {"header": json.dumps(header)})
        return out.getvalue()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(out, "w") as new:
        chosen = rng.choice(old.namelist())
        for member in old.namelist():
            new.writestr(member, damage_bytes(rng, old.read(member)) if member == chosen else old.read(member))
    return out.getvalue()


def read_results(folder):
    result = fleeting.load(folder)
    repr([result, result.events, result.detected, result.frames, result.markers, result.losses])
    if "signals" in result.run:
        repr(result.signals)
    write_report(ResultsFolder.open(folder), pictures=False)


def read_recording(folder):
    with open_input(folder) as source:
        for chunk in source.chunks():
            if chunk.pixels.size:
                chunk.upright()
        source.columns()


def read_model(path):
    model, _ = load_model(path)
    model.adapt_settings(fleeting.Settings())


def read_session(path):
    read_recording(path.parent)
    read_results(path.parent)


# The function that uses each file, given the file's path.
READERS = {
    "window.npz": read_model,
    "polikovsky.npz": read_model,
    "pfister.npz": read_model,
    "session/recording.json": lambda path: read_recording(path.parent),
    "session/times.bin": lambda path: read_recording(path.parent),
    "session/choices.csv": lambda path: read_recording(path.parent),
    "session/video/000000000.nut": lambda path: read_recording(path.parents[1]),
    "session/losses.csv": read_session,
    "session/run.json": lambda path: read_results(path.parent),
    "session/events.csv": lambda path: read_results(path.parent),
    "session/markers.csv": lambda path: read_results(path.parent),
    "session/frames.parquet": lambda path: read_results(path.parent),
    "unfinished/frames.partial": lambda path: read_results(path.parent),
    "unfinished/run.json": lambda path: read_results(path.parent),
    "cut_off/frames.partial": lambda path: read_results(path.parent),
    "results/sitting/reviews/first-coder-efeb8794.jsonl": lambda path: read_results(path.parents[1]),
    "results/sitting/run.json": read_config,
    "results/study.json": lambda path: fleeting.export(path.parent, "tables", overwrite=True),
    "regions.json": load_regions,
    "settings.toml": read_config,
    "clips.csv": load_corpus,
    "clips.xlsx": load_corpus,
    "simulated/simulation.json": lambda path: load_corpus(path.parent),
}


def copy_as_unfinished(session, folder):
    """Copy a session as it would be had it been killed after three frames were analyzed."""
    shutil.copytree(session, folder)
    run = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(run | {"complete": False, "format_version": FORMAT_VERSION}))
    (folder / "events.csv").rename(folder / "events.partial")
    (folder / "frames.parquet").unlink()
    (rows,) = skipped_rows(0, np.arange(3) / run["fps"])
    rows["status"] = Status.OK
    rows["signals"] = 0
    rows.tofile(folder / "frames.partial")


@pytest.fixture
def root(tmp_path):
    """A folder that holds an undamaged copy of each file in `READERS`."""
    root = shutil.copytree(STORED, tmp_path / "stored")
    copy_as_unfinished(root / "session", root / "unfinished")
    book = openpyxl.Workbook()
    for line in TABLE.splitlines():
        book.active.append(line.split(","))
    book.save(root / "clips.xlsx")
    (root / "clips.csv").write_text(TABLE)
    (root / "settings.toml").write_text(TOML)
    (root / "simulated").mkdir()
    (root / "simulated" / "truth.csv").write_text(TABLE.replace("sitting", "../sitting"))
    (root / "simulated" / "simulation.json").write_text(json.dumps(SIMULATION))
    return root


def is_clear(error, root, path):
    message = str(error)
    names_the_file = str(root) in message or path.name in message
    return isinstance(error, FleetingError | OSError) and names_the_file and "\n" not in message


@pytest.mark.filterwarnings("ignore:The session in .* did not end", "ignore:No face was measured")
@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_gives_a_result_or_a_clear_error(root, name):
    path = root / name
    content = path.read_bytes()
    READERS[name](path)
    seed_by_fault = {}
    for seed in range(ROUNDS):
        path.write_bytes(damage_file(Random(f"{name} {seed}"), name, content))
        tracemalloc.start()
        started = time.process_time()
        try:
            with warnings.catch_warnings(action="ignore"):
                READERS[name](path)
        except Exception as error:
            if not is_clear(error, root, path):
                seed_by_fault[repr(error)[:120]] = seed
        finally:
            _, peak_bytes = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        assert time.process_time() - started < MAX_SECONDS, seed
        assert peak_bytes < MAX_BYTES, seed
    assert not seed_by_fault, "\n".join(f"seed {seed}: {fault}" for fault, seed in seed_by_fault.items())


@given(st.text("0123456789LRABTU+/()?, orefau٣²", max_size=40) | st.text())
def test_any_text_gives_units_or_says_how_to_write_them(text):
    assert parse_annotation(format_units(parse_annotation(text))) == parse_annotation(text)
    try:
        assert normalize_facs_code(normalize_facs_code(text)) == normalize_facs_code(text)
    except FleetingError as error:
        assert "Write them like" in str(error)
