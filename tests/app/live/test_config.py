from pathlib import Path

from fleeting.app.live import config


def test_a_trial_write_leaves_nothing(tmp_path):
    config.check_writable(tmp_path / "sessions")
    assert not list((tmp_path / "sessions").iterdir())


def test_a_file_that_another_program_holds_does_not_stop_the_others_being_forced_to_disk(tmp_path, monkeypatch):
    paths = [tmp_path / "markers.csv", tmp_path / "times.bin"]
    synced = []
    real_open = Path.open
    for path in paths:
        path.touch()

    def as_on_windows(path, mode):
        if path == paths[0]:
            raise PermissionError(13, "The process cannot access the file")
        return real_open(path, mode)

    monkeypatch.setattr(Path, "open", as_on_windows)
    monkeypatch.setattr(config.os, "fsync", synced.append)
    config.sync(paths)
    assert len(synced) == 1
