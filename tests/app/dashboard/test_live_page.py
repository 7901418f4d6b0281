import time

import av
import numpy as np
import pytest

import fleeting
from fleeting.app.live.remote import SessionPhase
from fleeting.camera.files.recording import Recording
from fleeting.camera.files.video_writer import write_video
from tests.app.dashboard.steps import on_face, record


def test_a_session_from_set_up_to_review(user, video, frames):
    user.click(user.page.camera)
    page = user.page
    banner = user.window.banner
    user.type(page.form.camera.lineEdit(), "replay:nowhere")
    user.click(page.apply)
    user.until(lambda: banner.isVisible() and page.apply.isEnabled())
    assert "does not exist" in banner.messages[0]
    user.press("Control+K")

    page.form.camera.setEditText(f"replay:{video}")
    user.type(page.form.participant, "P07")
    user.type(page.form.eye_distance, "70")
    user.type(page.marker_keys, "picture, question")
    user.press("F5")
    user.until(lambda: "px apart" in page.quality_labels["Face"].text())
    assert page.quality_labels["Flicker"].text().startswith("✓") and not user.study.sessions.exists()

    user.click(page.record)
    user.until(lambda: page.phase is SessionPhase.RECORDING and page.timelines.view.traces.times_s[-1] < 1)
    user.until(lambda: page.log.count())
    face = page.face.view
    pressed = time.perf_counter()
    frame = round(page.timelines.view.traces.times_s[-1] * 100)
    assert any(np.array_equal(face.image, frames[frame - late]) for late in range(30))
    user.press("2", "7", "M")
    user.bot.keyClicks(page.marker, "a 1 cough")
    user.press("Return")
    assert not (user.window.home.isEnabled() or page.form.isEnabled())
    user.until(lambda: "RECORDING  0:02" in page.health.cells["state"].text())
    user.click(page.stop)
    user.until(page.review.isVisible)
    view = page.timelines.view
    (brow_mm,) = view.signals[view.signal_lanes[2].group].values
    user.click(page.review)

    result = fleeting.load(user.page.results.folder)
    assert (result.run["participant"], result.run["frames_lost"], banner.messages) == ("P07", 0, [])
    assert list(result.markers.text) == ["question", "key 7", "a 1 cough"]
    assert result.markers.host_s[0] == pytest.approx(pressed, abs=0.3)
    assert 200 <= len(result.frames) < 600
    stored_mm = result.frames.au04_mm
    assert brow_mm[92] - brow_mm[70] == pytest.approx(stored_mm[92] - stored_mm[70], abs=1e-4)
    assert abs(brow_mm[70]) < 0.3 < brow_mm[92]
    user.press("Down")
    user.until(lambda: user.page.shown and user.page.shown.frame == result.events.apex_frame[0])
    assert np.array_equal(user.page.face.view.image, frames[result.events.apex_frame[0]])
    assert len(user.page.timelines.view.marks.markers) == 3


def test_a_loss_stays_until_it_is_acknowledged(user, video, tmp_path):
    with av.open(str(video)) as whole, av.open(str(tmp_path / "holed.nut"), "w") as holed:
        stream = holed.add_stream_from_template(whole.streams.video[0])
        for n, packet in zip(range(350), whole.demux(video=0), strict=False):
            if not 70 <= n < 80:
                packet.stream = stream
                holed.mux(packet)
    page = record(user, tmp_path / "holed.nut")
    banner = user.window.banner
    user.until(lambda: page.phase is SessionPhase.ENDED)
    assert banner.isVisible() and "10 transport" in banner.messages[0]
    assert page.timelines.view.marks.missing_s.ravel() == pytest.approx([0.695, 0.795])
    user.click(banner.acknowledge)
    assert (banner.isVisible(), page.health.cells["lost"].text()) == (False, "Lost: 10 transport")


def test_closing_asks_first_and_a_frozen_window_costs_no_frame(user, video, frames):
    page = record(user, video)
    user.window.close()
    user.answer("No")
    time.sleep(1.5)
    assert user.window.isVisible() and page.recording
    user.window.close()
    user.answer("Yes")
    user.until(lambda: not user.window.isVisible())
    (folder,) = user.study.sessions.iterdir()
    run = fleeting.load(folder).run
    assert (run["complete"], run["frames_lost"], run["measured_share"]) == (True, 0, 1)
    assert run["frames"] > 150


def test_the_death_of_the_session_is_shown_and_its_folder_opens(user, video):
    page = record(user, video)
    user.until(lambda: page.log.count())
    page.remote._process.kill()
    user.until(lambda: page.phase is SessionPhase.ENDED)
    assert "died" in user.window.banner.messages[0]
    user.click(page.review)
    assert "did not end" in user.page.footer.text() and user.page.table.rows[0].aus == "4"


def test_a_face_that_is_clicked_live_is_followed_again_by_analysis(user, frames, tmp_path):
    write_video(tmp_path / "two.avi", np.concatenate([frames[:500], frames[:500, :, ::-1]], axis=2), 100)
    page = record(user, tmp_path / "two.avi")
    middle = frames.shape[2]
    user.press("Z")
    view = page.face.view
    x, y = view.overlay.centres.mean(0)
    user.click(view, on_face(view, 2 * middle - x, y))
    user.until(lambda: page.phase is SessionPhase.ENDED)
    live = fleeting.load(page.folder)
    (choice,) = Recording(page.folder).face_selections
    follows_first_face = (live.frames.head_x_px > middle) == (x > middle)
    assert follows_first_face.tolist() == [n < choice.frame for n in range(500)]
    assert fleeting.analyze(page.folder).frames.equals(live.frames)
