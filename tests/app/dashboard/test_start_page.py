from fleeting.app.dashboard.start_page import BUTTON, STATE
from fleeting.camera.files.video_writer import write_video
from tests.app.dashboard.steps import choose_file


def test_a_folder_is_queued_and_one_can_be_cancelled(user, frames, tmp_path, monkeypatch):
    videos = tmp_path / "videos"
    videos.mkdir()
    for name in "a.avi", "b.AVI", "b.nut":
        write_video(videos / name, frames[:130], 100)
    (videos / "c.mp4").write_text("no video")
    (videos / "notes.txt").touch()
    choose_file(monkeypatch, "getExistingDirectory", str(videos))
    user.click(user.page.folder)
    table = user.page.table
    user.until(lambda: table.rowCount() == 4 and "Analysing" in table.item(0, STATE).text())
    user.window.close()
    user.answer("No")
    user.click(table.cellWidget(0, BUTTON))
    user.until(lambda: "Failed" in table.item(3, STATE).text())
    assert [table.item(n, STATE).text() for n in range(3)] == ["Cancelled", "Ready", "Ready"]
    assert "not a video" in table.item(3, STATE).text()
    assert [path.parent.name for path in sorted(tmp_path.glob("results/*/events.csv"))] == ["b", "b-2"]
    user.window.open_paths([videos / "b.nut"])
    assert (user.page.results.folder.name, user.window.queue.unfinished) == ("b-2", [])
