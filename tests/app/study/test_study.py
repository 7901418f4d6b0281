"""Studies: finding the inputs, applying the user's tables, and running them locally and on a cluster."""

import json
import multiprocessing
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.formats import save_images
from fleeting.analysis.coding import ReviewStatus
from fleeting.app.study.inputs import _make_names_unique, collect_inputs, fold_name
from fleeting.app.study.manifest import apply_manifest, apply_trials
from fleeting.camera.files.options import InputOptions
from fleeting.camera.files.video_writer import write_video
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import Review
from fleeting.storage.study import Trial
from fleeting.storage.tables import Marker
from fleeting.storage.trial_markers import pair_trial_markers
from tests.acts import FPS
from tests.app.cli.test_cli import call
from tests.app.test_dask_pool import dask_cluster

pytestmark = pytest.mark.usefixtures("engine")
TABLES = "study_events.csv", "study_trials.csv"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")
    return root


def collect(*paths):
    return collect_inputs(list(paths), Path("results"), InputOptions())


def test_a_card_gives_its_videos_and_not_its_proxies_or_sidecars(tmp_path):
    files = """
        GX010001.MP4 GL010001.LRV GX010001.THM ._GX010001.MP4 IMG_1.JPG IMG_2.JPG a_proxy.mov Proxies/b.mov
        M4ROOT/CLIP/C0001.MP4 M4ROOT/CLIP/C0001M01.XML M4ROOT/SUB/C0001S03.MP4 M4ROOT/THMBNL/C0001T01.JPG
        M4ROOT/THMBNL/C0002T01.JPG beam.cihx beam.mraw seq/1.png seq/2.png seq/Thumbs.db
        old/clip/run.json old/clip/exports/clip-aligned.mp4 x.avi x.mp4
    """
    touch(tmp_path, *files.split())
    (tmp_path / "stacks").mkdir()
    (tmp_path / "stacks" / "loop").symlink_to(tmp_path)
    for name in "p1.tif", "p2.tif":
        tifffile.imwrite(tmp_path / "stacks" / name, np.zeros((5, 40, 40), np.uint8), photometric="minisblack")
    names = [task.name for task in collect(tmp_path).tasks]
    assert names == ["GX010001", "M4ROOT/CLIP/C0001", "beam", "seq", "stacks/p1", "stacks/p2", "x-avi", "x-mp4"]


def test_inputs_of_one_name_are_kept_apart(tmp_path):
    touch(tmp_path, "a/day 1/clip.mp4", "b/day 1/clip.mp4", "b/other.mp4")
    files = tmp_path / "a/day 1/clip.mp4", tmp_path / "b/day 1/clip.mp4", tmp_path / "b/other.mp4"
    for paths in (*files, files[0]), (tmp_path / "a", tmp_path / "b"):
        assert [task.name for task in collect(*paths).tasks] == ["a/day 1/clip", "b/day 1/clip", "other"]


@given(st.sets(st.from_regex(r"([ab]/){0,2}(x|X|x-mp4|x-2)\.(mp4|MP4|avi)", fullmatch=True), min_size=1, max_size=8))
def test_no_two_inputs_ever_share_a_folder(files):
    paths = [Path("/study") / file for file in sorted(files)]
    assert len(set(map(fold_name, _make_names_unique(paths, [path.stem for path in paths])))) == len(paths)


def test_a_manifest_as_a_spreadsheet_saves_it_sets_each_file(tmp_path):
    inputs = collect(touch(tmp_path, "p1/clip.mp4", "p2/clip.mp4", "é.avi", "extra.avi"))
    rows = "Pilot;;;\n\nVideo;Subject;Frame rate;Rotation;Face\n"
    rows += "p1\\clip.MP4;007;239,76;-90;\nP2/clip;008;;;Left\né;009\ngone.mp4;010\n"
    (tmp_path / "m.csv").write_text(rows, "cp1252")
    apply_manifest(inputs, tmp_path / "m.csv")
    assert [(task.member.participant, task.options) for task in inputs.tasks] == [
        ("", InputOptions()),
        ("007", InputOptions(239.76, rotate=270)),
        ("008", InputOptions(face="left")),
        ("009", InputOptions()),
    ]
    assert "gone.mp4" in inputs.faults[0]
    assert "extra" in inputs.notes[0]


@pytest.mark.parametrize(
    ("apply", "rows", "cause"),
    [
        (apply_manifest, "file,fps\nclip.mp4,200", "row 2: clip.mp4 could be"),
        (apply_manifest, "file,fps\np1/clip,fast", "row 2: fps is 'fast'"),
        (apply_manifest, "file,fps\np1/clip,100\np1/clip.mp4,200", "row 3: .* listed already"),
        (apply_manifest, "file,fps\np1/clip,0", "row 2: fps must be"),
        (apply_trials, "trial,start,end\na,5,2", "row 2: a trial needs"),
        (apply_trials, "trial,start_ms,end_ms\na,5,20", "no header row"),
    ],
)
def test_a_table_that_cannot_be_right_names_its_row(tmp_path, apply, rows, cause):
    (tmp_path / "t.csv").write_text(rows)
    with pytest.raises(FleetingError, match=cause):
        apply(collect(touch(tmp_path, "p1/clip.mp4", "p2/clip.mp4")), tmp_path / "t.csv")


def test_times_with_decimal_commas_are_not_thousands(tmp_path):
    (tmp_path / "t.csv").write_text("Trial;Start (s);End (s)\na;0,5;1,125")
    inputs = collect(touch(tmp_path, "a.mp4"))
    apply_trials(inputs, tmp_path / "t.csv")
    assert inputs.tasks[0].member.trials == [Trial("a", 0.5, 1.125)]


def test_markers_pair_into_trials():
    texts = "start block,trial_start,cough,TRIAL_END,trial_start,trial_end,start 3 lake,end 3,end block,stop x"
    trials, unpaired = pair_trial_markers([Marker(time_s, text, "", 0) for time_s, text in enumerate(texts.split(","))])
    assert trials == [Trial("block", 0, 8), Trial("trial 1", 1, 3), Trial("trial 2", 4, 5), Trial("3 lake", 6, 7)]
    assert unpaired == ["stop x"]


@pytest.fixture(scope="module")
def study(frames, tmp_path_factory):
    """Analysed once, in two processes. Each clip has AU 4 at 0.8 s."""
    root = tmp_path_factory.mktemp("étude 1")
    for folder in "videos/=1+1", "videos/p2":
        (root / folder).mkdir(parents=True)
    lost = frames[:330].copy()
    lost[230:] = np.random.default_rng(0).integers(0, 9, lost[230:].shape)
    write_video(root / "videos/=1+1/clip.avi", lost, FPS)
    save_images(root / "videos/p2/clip", np.rot90(frames[:150], 1, (1, 2)), FPS, ".bmp")
    (root / "videos/bad.mp4").write_bytes(bytes(5000))
    (root / "m.csv").write_text(
        "file,participant,condition,fps,rotate\nclip.avi,=1+1,<script>\np2/clip,P2,b,100,90\nbad,P3,b"
    )
    (root / "t.csv").write_text("trial,start,duration\nquiet,0,0.5\nbusy,0.5,2\nlate,2.5,0.5")
    arguments = (
        "analyze",
        root / "videos",
        "--out",
        root / "out",
        "--manifest",
        root / "m.csv",
        "--trials",
        root / "t.csv",
    )
    dry_run = call(*arguments, "--dry-run")
    dry_run_wrote = (root / "out").exists()
    return root, arguments, dry_run, dry_run_wrote, call(*arguments, "--jobs", 2)


def test_a_dry_run_lists_each_rate_and_writes_nothing(study):
    _, _, dry, wrote, _ = study
    assert "100 fps, from its timestamps" in dry.stdout
    assert "100 fps, from the rate that was given" in dry.stdout
    assert (dry.exit_code, "bad.mp4" in dry.stderr, wrote) == (1, True, False)


def test_a_study_goes_on_past_a_bad_file_and_writes_its_tables(study):
    root, _, _, _, done = study
    assert (done.exit_code, len(done.stderr.splitlines()), "bad.mp4 is not a video" in done.stderr) == (1, 1, True)
    events, trials = (pd.read_csv(root / "out" / name, dtype={"aus": str}) for name in TABLES)
    assert events[["video", "trial", "aus"]].to_numpy().tolist() == [
        ["'=1+1/clip", "busy", "4"], ["'=1+1/clip", "busy", "L12"], ["p2/clip", "busy", "4"],
    ]  # fmt: skip
    assert trials.participant.tolist() == ["'=1+1"] * 3 + ["P2"] * 3 + ["P3"] * 3
    np.testing.assert_allclose(trials.measured_s, [0.5, 1.8, 0, 0.5, 1, 0, 0, 0, 0])
    np.testing.assert_allclose(
        trials.micro_unreviewed_a_minute, [0, 120 / 1.8, np.nan, 0, 60, *[np.nan] * 4], rtol=1e-4
    )
    assert trials.note[6].startswith("Not analysed")


def test_a_study_resumes_and_replaces_nothing_unasked(study, tmp_path):
    root, arguments, *_ = study
    out = shutil.copytree(root / "out", tmp_path / "out")
    (out / "p2/clip/run.json").write_text(json.dumps({"format_version": 1, "complete": False}))
    first = (out / "=1+1/clip/run.json").stat().st_mtime_ns
    again = call(*arguments, "--out", out, "--jobs", 1)
    assert "1 of 3 inputs were analysed already" in again.stdout
    assert "p2/clip: 1 micro" in again.stdout
    other = call(*arguments, "--out", out, "--sensitivity", 0.3, "--jobs", 1)
    assert (other.exit_code, other.stderr.count("differ in sensitivity")) == (1, 2)
    assert (out / "=1+1/clip/run.json").stat().st_mtime_ns == first
    assert [(out / name).read_bytes() for name in TABLES] == [(root / "out" / name).read_bytes() for name in TABLES]


def test_results_and_reviews_survive_a_move(study, tmp_path):
    root = shutil.copytree(study[0], tmp_path / "before")
    folder = ResultsFolder(root / "out/=1+1/clip")
    Review(folder.folder, "Ann").put(folder.detections[0].accepted(folder.timebase))
    root = root.rename(tmp_path / "after")
    moved = [ResultsFolder(root / "out" / name) for name in ("=1+1/clip", "p2/clip")]
    assert [one.video for one in moved] == [root / "videos/=1+1/clip.avi", root / "videos/p2/clip"]
    assert [entry.verdict for entry in moved[0].reviewed_events()[0]] == [
        ReviewStatus.ACCEPTED,
        ReviewStatus.UNREVIEWED,
    ]
    assert call("export", root / "out", "--to", "tables").exit_code == 0
    busy = pd.read_csv(root / "out/exports/study_trials.csv").iloc[1]
    assert (busy.condition, busy.micro_reviewed, busy.micro_unreviewed) == ("<script>", 1, 1)


def test_an_input_keeps_its_folder_and_its_reviews_never_pass_to_another(study, video, tmp_path):
    root = shutil.copytree(study[0], tmp_path / "copy")
    shutil.copyfile(video, root / "videos/=1+1/clip.mp4")
    names = [task.name for task in collect_inputs([root / "videos/=1+1"], root / "out", InputOptions()).tasks]
    assert names == ["=1+1/clip", "clip-mp4"]
    folder = ResultsFolder(root / "out/=1+1/clip")
    Review(folder.folder, "Ann").put(folder.detections[0].accepted(folder.timebase))
    done = call("analyze", root / "videos/=1+1/clip.mp4", "--out", root / "out/=1+1", "--overwrite")
    assert (done.exit_code, "reviews of another video" in done.stderr) == (1, True)


@pytest.fixture(scope="module")
def twenty(frames, tmp_path_factory):
    root = tmp_path_factory.mktemp("twenty")
    (root / "videos").mkdir()
    for number in range(19):
        write_video(root / "videos" / f"{number}.avi", frames[10 * number :][:120], FPS)
    (root / "videos" / "19.avi").write_bytes((root / "videos" / "0.avi").read_bytes()[:900])
    assert call("analyze", root / "videos", "--out", root / "local", "--jobs", 1).exit_code == 1
    return root


def results(out):
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.suffix in (".csv", ".parquet")}


def kill_one_at_work(out, processes, killed):
    """Once a few inputs are done, kill the process that has a partial table open."""
    deadline = time.monotonic() + 120
    while not killed and time.monotonic() < deadline:
        for process in processes() if len(list(out.glob("*/report.html"))) > 2 else ():
            if not killed and any(file.path.endswith("frames.partial") for file in process.open_files()):
                process.kill()
                killed.append(process)
        time.sleep(0.01)


def with_a_kill(twenty, name, processes, *options):
    """Run the study while a worker is killed, and check that its results are those of an undisturbed run."""
    killed = []
    killer = threading.Thread(target=kill_one_at_work, args=(twenty / name, processes, killed))
    killer.start()
    done = call("analyze", twenty / "videos", "--out", twenty / name, *options)
    killer.join()
    assert (len(killed), done.exit_code, len(done.stderr.splitlines()), "19.avi" in done.stderr) == (1, 1, 1, True)
    assert len(results(twenty / name)) == 40
    assert results(twenty / name) == results(twenty / "local")


def test_a_local_worker_that_is_killed_changes_nothing(twenty):
    earlier = set(multiprocessing.active_children())
    with_a_kill(
        twenty,
        "pool",
        lambda: [psutil.Process(p.pid) for p in set(multiprocessing.active_children()) - earlier],
        "--jobs",
        2,
    )


def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(twenty):
    with dask_cluster(twenty, workers=2) as (address, workers):
        with_a_kill(twenty, "cluster", lambda: workers, "--scheduler", address)
