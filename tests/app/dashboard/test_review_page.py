import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication

import fleeting
from fleeting.analysis.face.geometry import landmark_position
from fleeting.analysis.face.regions import DEFAULT_REGIONS, MANUAL_POINTS, REGION_NAMES
from fleeting.app.dashboard.review_page import ReviewPage
from fleeting.app.dashboard.start_page import BUTTON
from fleeting.app.dashboard.widgets.face_panel import find_face_at
from fleeting.camera.files.video_writer import write_video
from fleeting.storage.regions_file import load_regions
from fleeting.storage.results_reader import ResultsFolder
from tests.app.dashboard.steps import choose_file, on_face
from tests.references import count_lost_references, skip_if_immortal


@pytest.fixture
def page(user, folder):
    user.window.start.relist()
    user.until(lambda: user.page.table.rowCount())
    user.click(user.page.table.cellWidget(0, BUTTON))
    user.until(lambda: user.page.shown and user.page.timelines.view.region)
    return user.page


def on_timeline(page, time_s, lane):
    view = page.timelines.view
    view.refresh()
    return QPointF(view.marks.x_of(time_s), lane.rect.center().y())


@skip_if_immortal
def test_redrawing_loses_no_references(user, page):
    def step_through():
        for frame in range(100):
            page.playback.seek(frame)
            page.tick()
            page.repaint()

    assert count_lost_references(step_through) < 50


def test_every_way_of_moving_shows_the_exact_frame(user, page, frames, folder):
    stored = fleeting.load(folder).frames
    view = page.timelines.view

    def shows(frame):
        user.until(lambda: page.shown.frame == page.playback.frame == frame, 5)
        assert np.array_equal(page.face.view.image, frames[frame])
        assert page.face.view.overlay.centres[1, 0] == stored.brow_right_x_px[frame]

    user.press("Right", "Right", "Shift+Right", "Left")
    shows(11)
    user.drag(view.viewport(), on_timeline(page, 5.5, view.score), on_timeline(page, 3, view.score))
    assert page.playback.frame == pytest.approx(300, abs=1)
    user.press("Down")
    shows(fleeting.load(folder).events.apex_frame[3])
    user.press("Up", "Up")
    assert (page.model.selected.aus, REGION_NAMES[page.timelines.region]) == ("L12", "mouth_corner_left")

    user.press("BracketRight", "BracketRight", "L")
    seen = []

    def has_looped_twice():
        seen.append(page.playback.frame)
        return (np.diff(seen) < 0).sum() >= 2

    user.until(has_looped_twice)
    assert min(seen) >= 165 and max(seen) <= 225 and page.playback.speed.currentText() == "1x"
    user.press("Space")
    shows(page.playback.frame)

    user.press("0")
    at = on_timeline(page, 2, view.score)
    for _ in range(30):
        wheel = QWheelEvent(
            at,
            at,
            QPoint(),
            QPoint(0, 120),
            Qt.MouseButton.NoButton,
            Qt.KeyboardModifier.NoModifier,
            Qt.ScrollPhase.NoScrollPhase,
            False,
        )
        QApplication.sendEvent(view.viewport(), wheel)
        view.refresh()
    assert view.length_s == pytest.approx(0.08) and view.span_s[0] < 2 < view.span_s[1]
    user.press("0")
    assert view.length_s == pytest.approx(6)


def test_the_curves_are_the_chosen_regions_bins(user, page, folder):
    face = page.face.view
    view = page.timelines.view
    chin = REGION_NAMES.index("chin")
    user.click(face, on_face(face, *face.overlay.centres[chin]))
    page.timelines.bins.bin_actions[11].trigger()
    user.press("Equal", "Equal")
    user.until(lambda: view.region and view.region.region == chin and not view.stale)
    x, y = view.planes["YT"]._curves[11].getData()
    assert np.array_equal(y, fleeting.load(folder).frames.chin_yt3[np.rint(x * 100).astype(int)])
    user.click(view.viewport(), QPointF(50, view.overview.rect.top() + 2))
    user.press("H")
    assert (REGION_NAMES[face.region], view.heat.box.isVisible()) == ("forehead_right", True)
    user.window.close()
    user.open_window()
    user.window.open_results(folder)
    assert user.page.timelines.heat_map.isChecked() and 11 in user.page.timelines.bins.chosen


def test_the_signal_lanes_show_the_stored_columns_and_are_remembered(user, page, folder):
    view = page.timelines.view
    assert [lane.title.split()[1] for lane in view.signal_lanes] == ["1", "2", "4", "6", "12"]
    for key in "au01", "au02", "au06", "gaze", "sides":
        page.timelines.signals.choices[key].trigger()
    user.press("Equal", "Equal")
    user.until(lambda: set(view.signals) == set(page.timelines.signals.chosen) and not view.stale)
    titles = ["AU 4 brow lowerer", "AU 12 lip corner puller", "gaze"]
    assert [lane.title for lane in view.marks.lanes[1:4]] == titles
    brow = view.signal_lanes[0]
    x, y = brow._curves[1].getData()
    assert np.array_equal(y, fleeting.load(folder).frames.au04_left_mm[np.rint(x * 100).astype(int)])
    bottom, top = brow.box.viewRange()[1]
    assert bottom < y.min() < 0.5 < y.max() < top and brow.scale_text.endswith(" mm")

    user.window.close()
    user.open_window()
    user.window.open_results(folder)
    lanes = user.page.timelines.view.signal_lanes
    assert [lane.title for lane in lanes if lane.box.isVisible()] == titles
    user.click(user.window.blind)
    assert not any(lane.box.isVisible() for lane in lanes)


def test_older_results_say_how_to_get_signals(user, tmp_path):
    user.window.open_results(shutil.copytree(Path(__file__).parents[2] / "stored/1/session", tmp_path / "old"))
    view = user.page.timelines.view
    user.until(lambda: view.region and not view.stale)
    assert "again adds them" in view.marks.lanes[1].note
    assert not any(lane.box.isVisible() for lane in view.signal_lanes)


def test_key_frames_magnify_the_movement(user, page):
    user.press("Down", "Down")
    user.until(lambda: page.key_frames.tiles.images)
    clip = page.key_frames.clip
    assert clip.frames == pytest.approx([180, 192, 210], abs=2)
    magnifier = clip.magnifier
    apex = len(clip.magnifier.faces) * 2 // 5
    neutral = magnifier.faces[0].astype(int)
    plain = np.abs(magnifier.draw(apex, 1) - neutral)
    large = np.abs(magnifier.draw(apex, 8) - neutral)
    corner = np.s_[160:210, 130:175]
    other = np.s_[160:210, 33:78]
    assert large[corner].mean() > 2 * max(plain[corner].mean(), large[other].mean())


def test_the_table_sorts_and_filters(user, page):
    table = page.table
    header = page.table.table.horizontalHeader()
    user.click(header.viewport(), QPointF(header.sectionPosition(3) + 10, 5))
    assert [line.length_ms for line in table.rows] == sorted(line.length_ms for line in table.rows)
    user.type(table.search, "au4")
    assert [line.aus for line in table.rows] == ["4"]
    user.type(table.search, "")
    user.bot.keyClicks(table.kind, "e")
    assert {line.kind for line in table.rows} == {"micro", "macro"}
    user.click(table.table.viewport(), QPointF(table.table.visualRect(table.table.model().index(2, 0)).center()))
    assert page.model.selected.aus == "15"


def test_coding_is_stored_at_once_and_outlives_another_analysis(user, page, folder, video, monkeypatch, tmp_path):
    before = (folder / "events.csv").read_bytes()
    view = page.timelines.view

    def stored(*columns):
        return [tuple(row) for row in fleeting.load(folder).events[list(columns)].to_numpy()]

    user.press("Down", "A")
    assert "Type your name" in user.window.banner.messages[0] and not fleeting.load(folder).coders
    user.click(user.window.banner.acknowledge)
    user.type(user.window.coder, "Coder A")
    user.press("Home", "Up", "A")
    assert stored("review")[:2] == [("accepted",), ("unreviewed",)]

    user.type(page.coding.aus, "twelve")
    assert "not a list of action units" in user.window.banner.messages[0] and page.coding.aus.text() == "L12"
    user.type(page.coding.aus, "au14 + l12b")
    user.type(page.coding.label, "=contempt")
    offset = on_timeline(page, page.timelines.view.marks.selected.boundaries_s[3], view.score)
    user.drag(view.viewport(), offset, on_timeline(page, 2.2, view.score))
    page.playback.seek(176)
    user.press("Q", *["Right"] * 4, "Shift+Q")
    assert stored("aus", "label", "review", "onset_frame", "offset_frame", "onset_span_ms", "coder")[1] == (
        "L12B+14",
        "=contempt",
        "edited",
        178,
        220,
        40,
        "Coder A",
    )

    user.press("Down", "X", "X", "Control+Z")
    assert stored("kind") == [("micro",), ("micro",), ("macro",)]
    page.playback.seek(520)
    user.click(page.coding.add)
    page.playback.seek(580)
    user.press("R")
    assert stored("kind", "review", "onset_s", "offset_s")[-1] == ("macro", "added", 5.2, 5.8)
    user.press("Control+Z", "Control+Z", "Control+Shift+Z")
    assert stored("kind", "offset_s")[-1] == ("micro", 5.5)

    choose_file(monkeypatch, "getSaveFileName", (str(tmp_path / "out.csv"), ""))
    user.click(page.export)
    assert pd.read_csv(tmp_path / "out.csv").label[1] == "'=contempt"
    assert list(pd.read_csv(tmp_path / "out.csv").review) == ["accepted", "edited", "unreviewed", "added"]
    assert (folder / "events.csv").read_bytes() == before

    reviewed = fleeting.load(folder).events
    again = fleeting.analyze(video, out=folder.parent, overwrite=True, settings=fleeting.Settings(sigma_ms=9))
    assert (folder / "events.csv").read_bytes() != before
    assert again.events.drop(index=2).equals(reviewed.drop(index=2))
    assert (len(again.detected), again.events.review[2]) == (4, "unreviewed")


def test_what_is_being_typed_counts_when_a_button_is_clicked(user, page, folder):
    user.type(user.window.coder, "a")
    user.press("Down", "U", "7")
    user.click(page.coding.accept)
    user.press("X")
    assert fleeting.load(folder).events[["aus", "review"]].to_numpy().tolist()[:2] == [
        ["7", "edited"],
        ["45", "unreviewed"],
    ]


def test_a_blind_coder_sees_nothing_and_two_reviews_are_adjudicated(user, page, folder):
    user.type(user.window.coder, "first")
    user.press("Down", "A", "A", "X")
    user.click(user.window.blind, QPointF(8, user.window.blind.height() / 2))
    user.type(user.window.coder, "second")
    view = page.timelines.view
    assert page.table.rows == []
    assert view.marks.events == []
    assert not view.score.box.isVisible()
    assert not page.compare.isEnabled()
    for frame, aus in (82, "4"), (182, "L12+14"), (550, "2"):
        page.playback.seek(frame)
        user.press("N")
        user.type(page.coding.aus, aus)
    user.click(user.window.blind, QPointF(8, user.window.blind.height() / 2))
    assert page.model.blind and len(page.table.rows) == 3  # a review that began blind stays so

    with pytest.raises(ValueError, match="first, second"):
        _ = fleeting.load(folder).events
    assert list(fleeting.load(folder, "SECOND").events.review) == ["added"] * 3
    scores = fleeting.load(folder).agreement("first", "second")
    assert (scores["events"], scores["kinds"], scores["aus"]) == (0.8, 1, 0.8) and scores["onset_ms"] < 40

    user.type(user.window.coder, "")
    user.click(page.compare)
    dialog = page.comparison
    assert "events 0.80" in dialog.scores.text() and dialog.table.rowCount() == 2
    user.click(dialog.save)
    assert "Undecided: 2" in dialog.banner.messages[0]
    user.bot.keyClicks(dialog.choices[0], "s")
    user.click(dialog.remaining_buttons[2])
    user.click(dialog.save)
    events = fleeting.load(folder).events
    assert list(zip(events.aus, events.review, events.coder, strict=True)) == [
        ("4", "edited", "settled"),
        ("L12+14", "added", "settled"),
        ("15", "unreviewed", ""),
    ]


def test_regions_are_dragged_set_from_points_saved_and_measured_with(user, page, folder, monkeypatch, tmp_path):
    before = fleeting.load(folder).frames
    chin = REGION_NAMES.index("chin")
    user.click(page.face.adjust)
    editor = page.face.editor
    canvas = page.face.editor.canvas
    face = find_face_at(canvas.image, *canvas.overlay.centres[0])
    user.click(editor.by_hand)
    for side in 0, 1:
        for name in MANUAL_POINTS:
            x, y = landmark_position(face.points, name, side)
            if name == "corner":
                y += 8
            user.click(canvas, on_face(canvas, x, y))
    assert [fit.down for fit in canvas.adjustments] == pytest.approx([0, 0, 0, 0.1] * 2 + [0, 0, 0.1, 0.1], abs=0.015)

    user.click(editor.reset)
    x, y = canvas.overlay.centres[chin]
    user.drag(canvas, on_face(canvas, x, y), on_face(canvas, x + 8, y))
    user.drag(canvas, canvas.handle(), canvas.handle() - QPointF(30, 0))
    fits = canvas.adjustments
    assert fits[chin].right == pytest.approx(0.1, abs=0.015)
    assert fits[chin].half_width < DEFAULT_REGIONS[chin].half_width - 0.1
    choose_file(monkeypatch, "getSaveFileName", (str(tmp_path / "regions.json"), ""))
    user.click(editor.save)
    user.click(editor.apply)
    user.answer("Yes")
    user.until(lambda: isinstance(user.page, ReviewPage) and user.page is not page)
    assert load_regions(tmp_path / "regions.json") == fits == user.page.face.view.adjustments
    after = fleeting.load(folder).frames
    assert (after.chin_x_px - before.chin_x_px).mean() == pytest.approx(8, abs=1.5)
    assert after.nose_xy0.equals(before.nose_xy0) and not after.chin_xy0.equals(before.chin_xy0)


def test_a_click_on_another_face_analyzes_that_person(user, frames, tmp_path, monkeypatch):
    width = frames.shape[2]
    write_video(tmp_path / "two.avi", np.concatenate([frames[:150], frames[:150, :, ::-1]], axis=2), 100)
    choose_file(monkeypatch, "getOpenFileNames", ([str(tmp_path / "two.avi")], ""))
    user.click(user.page.videos)
    user.until(lambda: getattr(user.page, "shown", None))
    first = user.page
    view = user.page.face.view
    x, y = view.overlay.centres.mean(0)
    user.press("Z")
    user.click(view, on_face(view, 2 * width - x, y))
    user.until(lambda: user.window.dialog)
    user.answer("Yes")
    user.until(lambda: isinstance(user.page, ReviewPage) and user.page is not first)
    one = fleeting.load(tmp_path / "results" / "two").frames.head_x_px
    other = fleeting.load(tmp_path / "results" / "two-2").frames.head_x_px
    assert (one + other).to_numpy() == pytest.approx(2 * width, abs=6)


def test_a_moved_video_is_found_or_asked_for(user, frames, tmp_path, monkeypatch):
    (tmp_path / "old" / "videos").mkdir(parents=True)
    write_video(tmp_path / "old" / "videos" / "a.avi", frames[:30], 100)
    fleeting.analyze(tmp_path / "old" / "videos" / "a.avi", out=tmp_path / "old" / "results")
    new = shutil.move(tmp_path / "old", tmp_path / "new")
    user.window.open_paths([new / "results" / "a"])
    assert user.page.results.video == new / "videos" / "a.avi"
    user.window.go_home()
    shutil.move(new / "videos" / "a.avi", tmp_path / "renamed.avi")
    user.window.open_paths([new / "results" / "a" / "events.csv"])
    user.until(lambda: "Locate video" in user.page.face.view.caption)
    for name in __file__, tmp_path / "renamed.avi":
        choose_file(monkeypatch, "getOpenFileName", (str(name), ""))
        user.click(user.page.locate)
    user.until(lambda: user.page.shown.image is not None)
    assert ["not the video that was analysed" in message for message in user.window.banner.messages] == [True]


def test_a_models_phases_and_classes_are_shown_but_not_to_a_blind_coder(user, folder):
    table = pq.read_table(folder / "frames.parquet")
    phases = np.repeat(np.float32([0, 1, 2, 3]), 150)
    for name in (f"{region}_phase" for region in REGION_NAMES):
        table = table.set_column(table.schema.get_field_index(name), name, pa.array(phases))
    pq.write_table(table, folder / "frames.parquet")
    (folder / "events.csv").write_text((folder / "events.csv").read_text().replace(",L12,,", ",L12,positive,"))
    user.window.open_results(folder)
    view = user.page.timelines.view
    user.until(lambda: view.phases in view.marks.lanes)
    assert view.region.phases.values[:, ::150].tolist() == np.eye(4)[1:].tolist()
    assert "AU L12, positive" in [event.caption for event in view.marks.events]
    user.click(user.window.blind)
    user.until(lambda: view.phases not in view.marks.lanes)


def test_a_damaged_video_is_named_in_place_of_the_frame(user, frames, tmp_path):
    video = tmp_path / "a.avi"
    write_video(video, frames[:30], 100)
    fleeting.analyze(video, out=tmp_path / "results")
    results = ResultsFolder.open(tmp_path / "results" / "a")
    assert results.video == video
    video.write_text("no video")
    page = ReviewPage(user.window.banner, results, lambda *_: None, lambda _: None)
    user.bot.addWidget(page)

    def has_loaded():
        page.tick()
        return page.shown

    user.until(has_loaded)
    page.leave()
    assert page.shown.image is None
    assert "a.avi" in page.shown.error
