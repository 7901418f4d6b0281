"""Tests every export format, the report, and the import of ELAN files."""

import json
import re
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
from fleeting.app.exports.elan import import_eaf
from fleeting.app.exports.export import export
from fleeting.app.report.results import refresh_report
from fleeting.camera.files.csv_log import format_csv_line
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import Review
from fleeting.storage.tables import Marker
from tests.acts import FPS
from tests.app.cli.test_cli import call

NAME = "=1+1 é & co"
SCRIPT = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def analyzed(frames, engine, tmp_path_factory):
    """The results of a sideways slow-motion video, whose own timestamps and orientation are therefore both wrong."""
    root = tmp_path_factory.mktemp("mes données")
    tags = {"com.android.capture.fps": str(FPS)}
    formats.save_exact_h264(root / f"{NAME}.mov", np.rot90(frames[:330], 1, (1, 2)), FPS, tags=tags, rate=25)
    fleeting.analyze(root / f"{NAME}.mov", rotate=90, out=root)
    markers = [Marker._fields, (0.5, "=1+1", "key", 0), (0.5, SCRIPT + "\x07", "key", 0)]
    (root / NAME / "markers.csv").write_text("".join(map(format_csv_line, markers)))
    return root / NAME


@pytest.fixture(scope="module")
def exported(analyzed):
    done = call("export", analyzed, "--to", "all")
    assert done.exit_code == 0
    assert done.stderr == ""
    return analyzed / "exports"


@pytest.fixture
def folder(analyzed, exported, tmp_path):
    """A copy of the results and their exports, which a test may change."""
    return shutil.copytree(analyzed, tmp_path / NAME)


def decode(path, pixel_format="gray"):
    """Return the times and the images of a video's frames."""
    with av.open(str(path)) as video:
        frames = list(video.decode(video=0))
    times_s = np.array([frame.time for frame in frames])
    images = np.array([frame.to_ndarray(format=pixel_format) for frame in frames])
    return times_s, images.astype(int)


class Page(HTMLParser):
    """The tags, links and text of an HTML file. A bar follows each piece of text."""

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


def test_the_report_stands_alone_and_text_stays_text(analyzed, exported):
    page = Page(exported / f"{NAME}-report.html")
    assert "script" not in page.tags
    assert SCRIPT in page.text
    assert NAME in page.text
    assert all(link.startswith(("data:", "#")) for link in page.links)
    for report in page, Page(analyzed / "report.html"):
        assert report.tags.count("img") == 9
        assert report.tags.count("svg") == 4
        assert "sensitivity = 0.5" in report.text


def test_the_report_keeps_reviewed_counts_apart_and_can_leave_the_face_out(folder):
    results = ResultsFolder(folder)
    review = Review(folder, SCRIPT)
    review.put(results.detections[0].accepted(results.timebase))
    review.put(replace(results.detections[2], verdict=ReviewStatus.REJECTED))
    run = results.run.updated(model={"method": "window", "false_alarms_a_minute": 0.25, "measured_on": "a test"})
    (folder / "run.json").write_text(json.dumps(run.to_dict()))
    page = Page(export(folder, "report", pictures=False, overwrite=True)[0])
    assert "micro|1|1|0|18.18|18.18|" in page.text
    assert "blink|0|0|1|" in page.text
    assert "0.25 false micro-expressions a minute, measured on a test" in page.text
    assert "img" not in page.tags


def test_a_damaged_thumbnail_is_made_again(folder):
    path = folder / "report.html"
    path.write_text(re.sub(r"base64,[^\"]+", "base64,A", path.read_text("utf-8"), count=1), "utf-8")
    refresh_report(folder)
    assert Page(path).tags.count("img") == 9
    assert 'base64,A"' not in path.read_text("utf-8")


def test_elans_times_are_those_of_the_copy_whose_frames_are_the_results(analyzed, exported, frames):
    eaf = Eaf(str(exported / f"{NAME}.eaf"))
    events = fleeting.load(analyzed).events
    times_s, images = decode(exported / eaf.media_descriptors[0]["RELATIVE_MEDIA_URL"])
    np.testing.assert_allclose(times_s, np.arange(330) / FPS, atol=1e-6)
    assert np.abs(images[274] - frames[:330]).mean((1, 2)).argmin() == 274
    notes = eaf.get_annotation_data_for_tier("micro") + eaf.get_annotation_data_for_tier("blink")
    assert [text for _, _, text in notes] == ["AU 4", "AU L12", "AU 45"]
    np.testing.assert_allclose([note[:2] for note in notes], 1000 * events[["onset_s", "offset_s"]], atol=0.51)
    markers = [eaf.get_annotation_data_for_tier(tier)[0] for tier in ("markers", "markers 2")]
    assert [text.strip() for _, _, text in markers] == ["=1+1", SCRIPT]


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
        ["micro", "4", "", "accepted"],
        ["micro", "12B", "=contempt", "edited"],
        ["macro", "", "doubt", "added"],
    ]
    assert result.events.onset_s[1] == pytest.approx(result.detected.onset_s[1] - 0.05, abs=0.001)
    page = Page(folder / "report.html")
    assert "edited by Zoé" in page.text
    assert page.tags.count("img") == 9
    assert "--overwrite" in call("import-elan", folder, path, "--coder", "zoé").stderr


def test_a_file_coded_on_the_slowed_original_is_read_in_its_times(folder, tmp_path):
    eaf = Eaf()
    eaf.add_tier("FACS")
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
    assert done.exit_code == 1
    assert "another video" in done.stderr
    assert fleeting.load(tmp_path / video.stem).coders == []


@pytest.mark.parametrize(
    ("intact", "damaged"),
    [("<MEDIA_DESCRIPTOR ", '<MEDIA_DESCRIPTOR TIME_ORIGIN="soon" '), ('TIME_SLOT_REF1="', 'TIME_SLOT_REF1="no')],
)
def test_a_damaged_elan_file_is_refused(folder, intact, damaged):
    path = folder / "exports" / f"{NAME}.eaf"
    path.write_text(path.read_text("utf-8").replace(intact, damaged), "utf-8")
    with pytest.raises(FleetingError, match="damaged"):
        import_eaf(folder, path, "Ann", [])
    assert fleeting.load(folder).coders == []


def test_boris_gets_pairs_of_rows_even_for_events_that_overlap(folder):
    results = ResultsFolder(folder)
    Review(folder, "Ann").put(CodedEvent.create_at(90, results.timebase))
    project = json.loads(export(folder, "boris", overwrite=True)[0].read_text())
    rows = project["observations"][NAME]["events"]
    codes = {behaviour["code"] for behaviour in project["behaviors_conf"].values()}
    times = {code: [row[0] for row in rows if row[2] == code] for code in codes}
    assert times["micro 2"] == [0.9, 1.2]
    assert len(rows) == sum(map(len, times.values()))
    boundaries_s = [time_s for event in results.events[:2] for time_s in (event.onset_s, event.offset_s)]
    np.testing.assert_allclose(times["micro"], boundaries_s, atol=6e-4)
    assert (folder / "exports" / project["observations"][NAME]["file"]["1"][0]).is_file()


def test_a_workbook_holds_no_formula(exported):
    book = openpyxl.load_workbook(exported / f"{NAME}.xlsx")
    assert not any(cell.data_type == "f" for sheet in book for row in sheet for cell in row)
    events = pd.read_excel(exported / f"{NAME}.xlsx", "events", dtype={"aus": object}, engine="openpyxl")
    assert events.video[0] == NAME
    assert events.aus.tolist() == ["4", "L12", "45"]
    assert book["markers"]["B2"].value == "=1+1"


@pytest.mark.parametrize("text", ["{=1+1}", "007", "<r><t>bold</t></r>", "<r>a & b</r>"])
def test_a_workbook_keeps_text_that_looks_like_something_else(folder, text):
    (folder / "markers.csv").write_text(format_csv_line(Marker._fields) + format_csv_line((0.5, text, "key", 0)))
    (path,) = export(folder, "xlsx", overwrite=True)
    assert openpyxl.load_workbook(path)["markers"]["B2"].value == text


def test_the_wide_table_is_every_frame_with_its_events(analyzed, exported):
    wide = pd.read_csv(exported / f"{NAME}-frames.csv")
    result = fleeting.load(analyzed)
    pd.testing.assert_frame_equal(wide[result.frames.columns], result.frames, check_dtype=False, rtol=1e-6)
    first_and_last = wide.frame[wide.micro_event == 2].agg(["min", "max"])
    assert first_and_last.tolist() == result.events.loc[1, ["onset_frame", "offset_frame"]].tolist()


def test_clips_are_slowed_and_the_overlay_is_on_the_face(analyzed, exported, frames):
    result = fleeting.load(analyzed)
    clips = sorted((exported / f"{NAME}-clips").iterdir())
    assert [clip.name.split("-")[1] for clip in clips] == ["micro", "micro", "blink"]
    times_s, _ = decode(clips[0])
    np.testing.assert_allclose(np.diff(times_s), 8 / FPS, atol=1e-4)
    assert times_s[-1] / 8 == pytest.approx(result.events.offset_s[0] - result.events.onset_s[0] + 0.2, abs=0.02)
    times_s, images = decode(exported / f"{NAME}-overlay.mp4", "rgb24")
    rows, columns = np.nonzero(images[276, 45:, :, 0] - images[276, 45:, :, 2] > 60)  # the eyes light up in a blink
    assert len(times_s) == 330
    between_eyes = result.frames.loc[276, ["head_x_px", "head_y_px"]].tolist()
    np.testing.assert_allclose((columns.mean(), rows.mean() + 45), between_eyes, atol=25)


def test_nothing_is_replaced_unasked_and_a_lost_video_stops_only_what_needs_it(folder, tmp_path):
    assert "--overwrite" in call("export", folder, "--to", "xlsx").stderr
    assert call("export", folder, "--to", "pdf").exit_code == 2
    (folder / "run.json").write_text(json.dumps(ResultsFolder(folder).run.to_dict() | {"input_digest": "of another"}))
    done = call("export", folder, "--to", "overlay,xlsx", "--to", "elan", "--out", tmp_path / "out")
    assert done.exit_code == 1
    assert "is not to be found" in done.stderr
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {".eaf", ".xlsx"}


def test_a_study_goes_on_past_a_workbook_that_exists_and_a_damaged_folder(folder):
    study = folder.parent
    (study / "exports").mkdir()
    (study / "exports" / "study.xlsx").write_text("mine")
    damaged = shutil.copytree(folder, study / "0 damaged")
    (damaged / "frames.parquet").write_text("damaged")
    shutil.rmtree(folder / "exports")
    with pytest.raises(FleetingError, match=r"study\.xlsx exists"):
        export(study, "xlsx,tables,csv")
    assert (study / "exports" / "study.xlsx").read_text() == "mine"
    assert (study / "exports" / "study_events.csv").is_file()
    assert (folder / "exports" / f"{NAME}-frames.csv").is_file()


@pytest.mark.parametrize("whole_study", [False, True])
def test_a_bug_stops_the_export(folder, monkeypatch, whole_study):
    def fail(*args, **kwargs):
        raise ValueError("a bug")

    monkeypatch.setattr("fleeting.app.exports.tables.write_frames_csv", fail)
    shutil.rmtree(folder / "exports")
    with pytest.raises(ValueError, match="a bug"):
        export(folder.parent if whole_study else folder, "csv,report")
    assert not list(folder.glob("exports/*"))


@pytest.mark.parametrize("slow", [np.uint8(4), np.float32(2.5)])
def test_slow_may_be_a_numpy_scalar(folder, slow):
    (clips,) = export(folder, "clips", slow=slow, overwrite=np.True_)
    times_s, _ = decode(min(clips.iterdir()))
    np.testing.assert_allclose(np.diff(times_s), float(slow) / FPS, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("results", None),
        ("to", None),
        ("to", ["csv", 5]),
        ("out", 5),
        ("coder", 5),
        ("slow", "8"),
        ("slow", None),
        ("slow", True),
        ("slow", np.float32("nan")),
        ("slow", np.int64(101)),
        ("pictures", "no"),
        ("overwrite", "no"),
    ],
)
def test_a_bad_argument_is_refused_by_name(tmp_path, name, value):
    with pytest.raises(FleetingError, match=f"{name} must be"):
        export(**{"results": tmp_path, "to": "csv", name: value})
