import json
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import av
import numpy as np
import openpyxl
import pandas as pd
import pytest
from pympi.Elan import Eaf

import fleeting
from benchmarks import formats
from fleeting.analysis.coding import CodedEvent, ReviewStatus
from fleeting.app.exports.export import export
from fleeting.camera.files.csv_log import csv_line
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import Review
from fleeting.storage.tables import Marker
from tests.acts import FPS
from tests.app.cli.test_cli import call

NAME = "=1+1 é & co"
SCRIPT = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def analysed(frames, engine, tmp_path_factory):
    """Slow motion on its side, so that its own times and its own way up are both wrong."""
    root = tmp_path_factory.mktemp("mes données")
    tags = {"com.android.capture.fps": str(FPS)}
    formats.exact_h264(root / f"{NAME}.mov", np.rot90(frames[:330], 1, (1, 2)), FPS, tags=tags, rate=25)
    fleeting.analyze(root / f"{NAME}.mov", rotate=90, out=root)
    markers = [Marker._fields, (0.5, "=1+1", "key", 0), (0.5, SCRIPT + "\x07", "key", 0)]
    (root / NAME / "markers.csv").write_text("".join(map(csv_line, markers)))
    return root / NAME


@pytest.fixture(scope="module")
def exported(analysed):
    done = call("export", analysed, "--to", "all")
    assert (done.exit_code, done.stderr) == (0, "")
    return analysed / "exports"


@pytest.fixture
def folder(analysed, exported, tmp_path):
    return shutil.copytree(analysed, tmp_path / NAME)


def decoded(path, layout="gray"):
    with av.open(str(path)) as video:
        pictures = list(video.decode(video=0))
    return np.array([p.time for p in pictures]), np.array([p.to_ndarray(format=layout) for p in pictures]).astype(int)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.links = []
        self.text = ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f"{data}|"


def test_the_report_stands_alone_and_text_stays_text(analysed, exported):
    page = Page(exported / f"{NAME}-report.html")
    assert ("script" in page.tags, SCRIPT in page.text, NAME in page.text) == (False, True, True)
    assert all(link.startswith(("data:", "#")) for link in page.links)
    for one in page, Page(analysed / "report.html"):
        assert (one.tags.count("img"), one.tags.count("svg"), "sensitivity = 0.5" in one.text) == (9, 4, True)


def test_the_report_keeps_reviewed_counts_apart_and_can_leave_the_face_out(folder):
    opened = ResultsFolder(folder)
    review = Review(folder, SCRIPT)
    review.put(opened.detections[0].accepted(opened.clock))
    review.put(replace(opened.detections[2], verdict=ReviewStatus.REJECTED))
    run = opened.run.updated(model={"method": "window", "false_alarms_a_minute": 0.25, "measured_on": "a test"})
    (folder / "run.json").write_text(json.dumps(run.to_dict()))
    page = Page(export(folder, "report", pictures=False, overwrite=True)[0])
    assert ("micro|1|1|0|18.18|18.18|" in page.text, "blink|0|0|1|" in page.text) == (True, True)
    assert ("0.25 false micro-expressions a minute, measured on a test" in page.text, "img" in page.tags) == (
        True,
        False,
    )


def test_elans_times_are_those_of_the_copy_whose_frames_are_the_results(analysed, exported, frames):
    eaf = Eaf(str(exported / f"{NAME}.eaf"))
    events = fleeting.load(analysed).events
    times_s, pictures = decoded(exported / eaf.media_descriptors[0]["RELATIVE_MEDIA_URL"])
    np.testing.assert_allclose(times_s, np.arange(330) / FPS, atol=1e-6)
    assert np.abs(pictures[274] - frames[:330]).mean((1, 2)).argmin() == 274
    notes = eaf.get_annotation_data_for_tier("micro") + eaf.get_annotation_data_for_tier("blink")
    assert [text for _, _, text in notes] == ["AU 4", "AU L12", "AU 45"]
    np.testing.assert_allclose([note[:2] for note in notes], 1000 * events[["onset_s", "offset_s"]], atol=0.51)
    assert [eaf.get_annotation_data_for_tier(tier)[0][2].strip() for tier in ("markers", "markers 2")] == [
        "=1+1",
        SCRIPT,
    ]


def test_what_was_done_in_elan_comes_back_as_a_review(folder):
    path = folder / "exports" / f"{NAME}.eaf"
    eaf = Eaf(str(path))
    start, end, _ = eaf.get_annotation_data_for_tier("micro")[1]
    for tier in "micro review", "blink review":
        eaf.remove_tier(tier)
    eaf.remove_annotation("micro", start + 1)
    eaf.remove_all_annotations_from_tier("blink")
    eaf.add_annotation("micro", start - 50, end, "au12b: =contempt")
    eaf.add_annotation("micro", 2300, 3000, "doubt")
    eaf.to_file(str(path))
    assert call("import-elan", folder, path, "--coder", "Zoé").exit_code == 0
    result = fleeting.load(folder)
    assert result.events[["kind", "aus", "label", "review"]].to_numpy().tolist() == [
        ["micro", "4", "", "accepted"], ["micro", "12B", "=contempt", "edited"], ["macro", "", "doubt", "added"],
    ]  # fmt: skip
    assert result.events.onset_s[1] == pytest.approx(result.detected.onset_s[1] - 0.05, abs=0.001)
    page = Page(folder / "report.html")
    assert ("edited by Zoé" in page.text, page.tags.count("img")) == (True, 9)
    assert "--overwrite" in call("import-elan", folder, path, "--coder", "zoé").stderr


def test_a_file_coded_on_the_slowed_original_is_read_in_its_times(folder, tmp_path):
    (eaf := Eaf()).add_tier("FACS")
    eaf.add_annotation("FACS", 3200, 4400, "4")
    eaf.to_file(str(tmp_path / "own.eaf"))
    assert "--tier" in call("import-elan", folder, tmp_path / "own.eaf", "--coder", "Ann").stderr
    assert call("import-elan", folder, tmp_path / "own.eaf", "--coder", "Ann", "--tier", "FACS").exit_code == 0
    events = fleeting.load(folder).events
    assert events[["onset_s", "offset_s", "review"]].to_numpy().tolist()[0] == [0.8, 1.1, "edited"]
    assert events.review.tolist() == ["edited", "unreviewed"]


def test_another_videos_elan_file_is_refused(exported, video, tmp_path):
    fleeting.analyze(video, end=1, out=tmp_path)
    done = call("import-elan", tmp_path / video.stem, exported / f"{NAME}.eaf", "--coder", "Ann")
    assert (done.exit_code, "another video" in done.stderr, fleeting.load(tmp_path / video.stem).coders) == (
        1,
        True,
        [],
    )


def test_boris_gets_pairs_of_rows_even_for_events_that_overlap(folder):
    opened = ResultsFolder(folder)
    Review(folder, "Ann").put(CodedEvent.added(90, opened.clock))
    project = json.loads(export(folder, "boris", overwrite=True)[0].read_text())
    rows = project["observations"][NAME]["events"]
    codes = {b["code"] for b in project["behaviors_conf"].values()}
    times = {code: [row[0] for row in rows if row[2] == code] for code in codes}
    assert (times["micro 2"], len(rows)) == ([0.9, 1.2], sum(map(len, times.values())))
    np.testing.assert_allclose(
        times["micro"], [t for e in opened.events[:2] for t in (e.onset_s, e.offset_s)], atol=6e-4
    )
    assert (folder / "exports" / project["observations"][NAME]["file"]["1"][0]).is_file()


def test_a_workbook_holds_no_formula(exported):
    book = openpyxl.load_workbook(exported / f"{NAME}.xlsx")
    assert not any(cell.data_type == "f" for sheet in book for row in sheet for cell in row)
    events = pd.read_excel(exported / f"{NAME}.xlsx", "events", dtype={"aus": object}, engine="openpyxl")
    assert (events.video[0], events.aus.tolist(), book["markers"]["B2"].value) == (NAME, ["4", "L12", "45"], "=1+1")


def test_the_wide_table_is_every_frame_with_its_events(analysed, exported):
    wide = pd.read_csv(exported / f"{NAME}-frames.csv")
    result = fleeting.load(analysed)
    pd.testing.assert_frame_equal(wide[result.frames.columns], result.frames, check_dtype=False, rtol=1e-6)
    assert (
        wide.frame[wide.micro_event == 2].agg(["min", "max"]).tolist()
        == result.events.loc[1, ["onset_frame", "offset_frame"]].tolist()
    )


def test_clips_are_slowed_and_the_overlay_is_on_the_face(analysed, exported, frames):
    result = fleeting.load(analysed)
    clips = sorted((exported / f"{NAME}-clips").iterdir())
    assert [clip.name.split("-")[1] for clip in clips] == ["micro", "micro", "blink"]
    times_s, _ = decoded(clips[0])
    np.testing.assert_allclose(np.diff(times_s), 8 / FPS, atol=1e-4)
    assert times_s[-1] / 8 == pytest.approx(result.events.offset_s[0] - result.events.onset_s[0] + 0.2, abs=0.02)
    times_s, pictures = decoded(exported / f"{NAME}-overlay.mp4", "rgb24")
    rows, columns = np.nonzero(pictures[276, 45:, :, 0] - pictures[276, 45:, :, 2] > 60)  # the eyes light up in a blink
    assert len(times_s) == 330
    np.testing.assert_allclose(
        (columns.mean(), rows.mean() + 45), result.frames.loc[276, ["head_x_px", "head_y_px"]].tolist(), atol=25
    )


def test_nothing_is_replaced_unasked_and_a_lost_video_stops_only_what_needs_it(folder, tmp_path):
    assert "--overwrite" in call("export", folder, "--to", "xlsx").stderr
    assert call("export", folder, "--to", "pdf").exit_code == 2
    (folder / "run.json").write_text(json.dumps(ResultsFolder(folder).run.to_dict() | {"input_digest": "of another"}))
    done = call("export", folder, "--to", "overlay,xlsx", "--to", "elan", "--out", tmp_path / "out")
    assert (done.exit_code, "is not to be found" in done.stderr) == (1, True)
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {".eaf", ".xlsx"}
