"""Each file that we parse, damaged at random, gives a result or a clear error, soon and in little memory.

FLEETING_FUZZ sets how many times each is damaged.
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
from fleeting.analysis.action_units import format_units, normalize_facs_code, parse_units
from fleeting.app.report.results import write_report
from fleeting.camera.files.inputs import open_input
from fleeting.storage.config import load_regions, read_config
from fleeting.storage.corpora.detect import load_corpus
from fleeting.storage.model_file import load_model
from fleeting.storage.results_reader import ResultsFolder
from tests.test_stored import STORED

ROUNDS = int(os.environ.get("FLEETING_FUZZ", 6))
MAX_SECONDS = 20
MAX_BYTES = 300e6
ODD = [None, True, -1, 0, 1e-9, 1e300, 10**30, float("nan"), "", "x", "../x", [], [[]], {}, {"a": 1}]
WORDS = [b'"', b",", b";", b"\n", b"\0", b"-", b"9" * 25, b"1e999", b"nan", b"\xff", b"[" * 2000, b"=", b"."]
TABLE = "video,subject,onset_s,apex_frame,offset_s,aus,label,kind,fps\nsitting.mp4,p1,0.45,14,0.75,4+L12,joy,micro,25\n"
TOML = 'fps = 240\nface = "left"\nregions = "regions.json"\n[settings]\nsensitivity = 0.6\nmin_eye_px = 50\n'


def damaged_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(1 + (len(content) if rng.random() < 0.6 else min(len(content), 200)))
        stop = at + rng.choice([0, 1, 1, 4, 30, len(content)])
        content[at:stop] = rng.choice([b"", rng.randbytes(min(stop - at, 8)), rng.choice(WORDS), content[at:stop] * 2])
    return bytes(content)


def damaged_value(rng, value):
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice(ODD)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.2:
        del value[key]
    else:
        value[key] = damaged_value(rng, value[key])
    return value


def damaged(rng, name, content):
    """Mostly within its own structure, which gets past a checksum or a syntax check."""
    out = io.BytesIO()
    if rng.random() < 0.3 or not name.endswith((".json", ".jsonl", ".npz", ".xlsx")):
        return damaged_bytes(rng, content)
    if name.endswith(".json"):
        return json.dumps(damaged_value(rng, json.loads(content))).encode()
    if name.endswith(".jsonl"):
        lines = content.splitlines()
        lines[k] = damaged(rng, ".json", lines[k := rng.randrange(len(lines))])
        return b"\n".join([*lines, b""])
    if name.endswith(".npz") and rng.random() < 0.6:
        arrays = dict(np.load(io.BytesIO(content)))
        np.savez(out, **arrays | {"header": json.dumps(damaged_value(rng, json.loads(str(arrays["header"]))))})
        return out.getvalue()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(out, "w") as new:
        chosen = rng.choice(old.namelist())
        for member in old.namelist():
            new.writestr(member, damaged_bytes(rng, old.read(member)) if member == chosen else old.read(member))
    return out.getvalue()


def results(folder):
    result = fleeting.load(folder)
    repr([result, result.events, result.frames, result.markers, result.losses])
    write_report(ResultsFolder.open(folder), pictures=False)


def recording(folder):
    with open_input(folder) as source:
        for chunk in source.chunks():
            chunk.pixels.size and chunk.upright()
        source.columns()


def model(path):
    load_model(path)[0].adopt(fleeting.Settings())


READERS = {
    **{f"{method}.npz": model for method in ("window", "polikovsky", "pfister")},
    **{
        f"session/{n}": lambda p: recording(p.parent)
        for n in ("recording.json", "times.bin", "losses.csv", "choices.csv")
    },
    "session/video/000000000.nut": lambda path: recording(path.parents[1]),
    **{
        f"session/{n}": lambda p: results(p.parent) for n in ("run.json", "events.csv", "markers.csv", "frames.parquet")
    },
    "results/sitting/reviews/first-coder-efeb8794.jsonl": lambda path: results(path.parents[1]),
    "results/sitting/run.json": read_config,
    "results/study.json": lambda path: fleeting.export(path.parent, "tables", overwrite=True),
    "regions.json": load_regions,
    "settings.toml": read_config,
    "clips.csv": load_corpus,
    "clips.xlsx": load_corpus,
}


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_gives_a_result_or_a_clear_error(tmp_path, name):
    root = shutil.copytree(STORED, tmp_path / "stored")
    book = openpyxl.Workbook()
    for line in TABLE.splitlines():
        book.active.append(line.split(","))
    book.save(root / "clips.xlsx")
    (root / "clips.csv").write_text(TABLE)
    (root / "settings.toml").write_text(TOML)
    path = root / name
    faults = {}
    content = path.read_bytes()
    READERS[name](path)
    for seed in range(ROUNDS):
        path.write_bytes(damaged(Random(f"{name} {seed}"), name, content))
        tracemalloc.start()
        started = time.process_time()
        try:
            with warnings.catch_warnings(action="ignore"):
                READERS[name](path)
        except Exception as error:
            if not isinstance(error, ValueError | OSError) or not (str(root) in str(error) or path.name in str(error)):
                faults[repr(error)[:120]] = seed
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert time.process_time() - started < MAX_SECONDS and peak < MAX_BYTES, seed
    assert not faults, "\n".join(f"seed {seed}: {fault}" for fault, seed in faults.items())


@given(st.text("0123456789LRABTU+/()?, orefau٣²", max_size=40) | st.text())
def test_any_text_gives_units_or_says_how_to_write_them(text):
    assert parse_units(format_units(parse_units(text))) == parse_units(text)
    try:
        assert normalize_facs_code(normalize_facs_code(text)) == normalize_facs_code(text)
    except ValueError as error:
        assert "Write them like" in str(error)
