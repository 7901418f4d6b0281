import shutil
from pathlib import Path
from types import SimpleNamespace

from fleeting.analysis.pipeline import ROW
from fleeting.analysis.signals.columns import RAW_SIZE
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


def test_the_disk_estimate_counts_each_row_twice_with_its_signals(tmp_path, monkeypatch):
    assert ROW["signals"].shape == (RAW_SIZE,)
    free_bytes = config.RESERVE_BYTES + 60 * 200 * (1000 + 2 * ROW.itemsize)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_bytes))
    assert config.seconds_left(tmp_path, fps=200, bytes_per_frame=1000) == 60
