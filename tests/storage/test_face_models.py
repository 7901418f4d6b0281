"""Downloading and caching the face models. No test reaches the network."""

import io
import urllib.error

import pytest

from fleeting.storage import face_models
from fleeting.storage.files import StorageError


@pytest.fixture
def real_models(engine, tmp_path, monkeypatch):
    """The true face models, with the cache moved to an empty folder and both downloads failing."""

    def offline(*_, **__):
        raise urllib.error.URLError("offline")

    contents = face_models.read_cached()
    monkeypatch.delenv("FLEETING_MODELS", raising=False)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr("urllib.request.urlopen", offline)
    monkeypatch.setattr(face_models, "_download_from_wheel", offline)
    return contents


def test_first_use_fetches_from_the_store_once(real_models, monkeypatch, caplog):
    caplog.set_level("INFO", "fleeting")
    replies = [io.BytesIO(content) for content in real_models]
    monkeypatch.setattr("urllib.request.urlopen", lambda *_, **__: replies.pop(0))
    assert face_models.load() == face_models.load() == real_models
    assert sum("Fetching the face models" in message for message in caplog.messages) == 1


def test_the_wheel_stands_in_for_the_store_and_mends_a_damaged_cache(real_models, monkeypatch):
    monkeypatch.setattr(face_models, "_download_from_wheel", lambda: real_models)
    face_models.load()
    next(face_models.models_folder().iterdir()).write_bytes(b"damaged")
    assert face_models.load() == face_models.read_cached() == real_models


def test_a_wrong_download_is_not_kept(real_models, monkeypatch):
    monkeypatch.setattr("urllib.request.urlopen", lambda *_, **__: io.BytesIO(b"a login page"))
    with pytest.raises(StorageError, match=r"wrong checksum.*offline.*FLEETING_MODELS"):
        face_models.load()
    assert not face_models.models_folder().exists()


def test_a_named_folder_is_not_filled_unasked(real_models, tmp_path, monkeypatch):
    monkeypatch.setenv("FLEETING_MODELS", str(tmp_path / "mine"))
    with pytest.raises(StorageError, match="Run: fleeting models"):
        face_models.load()
