"""Loads SMIC, whose folders are its labels, and SMIC-E, which has longer clips and a sheet.

Both were filmed with three cameras: high-speed (HS), ordinary (VIS) and near-infrared (NIR). One camera is loaded.
"""

import re
from dataclasses import replace
from pathlib import Path

from fleeting.analysis.evaluation.corpus import NONE, Annotation, Corpus, boundaries_from_apex
from fleeting.errors import FleetingError
from fleeting.storage.corpora.builder import (
    CorpusBuilder,
    CorpusFolder,
    EventFrames,
    FrameFolder,
    parse_frame,
    parse_subject,
)
from fleeting.storage.spreadsheets import Row, read_rows

FPS_BY_CAMERA = {"hs": 100, "vis": 25, "nir": 25}  # the first of these that a folder holds is used
DEFAULT_CAMERA = "hs"
CLASSES = {"ne": "negative", "po": "positive", "sur": "surprise"}  # by their abbreviations in a clip's name

# A row of SMIC-E's sheet is one clip, with the onset and offset of up to three events.
_FIRST_EVENT = "onsetf", "offsetf"
_FURTHER_EVENTS = ("onset2f", "offset2f"), ("onset3f", "offset3f")
_EVENT_COLUMNS = [column for event in (_FIRST_EVENT, *_FURTHER_EVENTS) for column in event]
_COLUMNS = dict.fromkeys(("subject", "filename", "firstf", "lastf", "emotion", *_EVENT_COLUMNS), ())
_REQUIRED_COLUMNS = "filename", "onsetf", "firstf"


def normalize_clip_name(name: str) -> str | None:
    """Return `1/s1_po_02` for both `s01_po_02` and `s1_po_02`. Return None if `name` is not a clip's."""
    match = re.fullmatch(r"s0*(\d+)(_\w+)", name.casefold())
    if not match:
        return None
    subject, rest = match.groups()
    return f"{subject}/s{subject}{rest}"


def load_smic(corpus_folder: CorpusFolder) -> Corpus | None:
    """Load SMIC, where each clip is one event from end to end. Return None if the folder holds none of its clips."""
    class_folders = "|".join(CLASSES.values())
    camera, clips = _find_clips(corpus_folder, parent_pattern=rf"/s\d+/(micro/({class_folders})|non_micro)$")
    if not clips:
        return None
    builder = CorpusBuilder(_corpus_name("SMIC", camera))
    for name, clip in clips.items():
        video = builder.add_clip(name, clip, FPS_BY_CAMERA[camera])
        boundaries_s = boundaries_from_apex(0, None, video.info.duration_s)
        label = clip.folder.parent.name.lower()
        if label == "non_micro":
            builder.annotate(video, Annotation(NONE, boundaries_s))
        else:
            builder.annotate(video, Annotation("micro", boundaries_s, label=label))
    return builder.build()


def load_smic_extended(corpus_folder: CorpusFolder) -> Corpus | None:
    """Load SMIC-E, or return None if the folder holds none of its clips."""
    camera, clips = _find_clips(corpus_folder, parent_pattern=r"/s\d+$")
    clips = {name: clip for name, clip in clips.items() if re.fullmatch(r"\d+/s\d+_(ne_|po_|sur_|n)\d+", name)}
    if not clips:
        return None
    fps = FPS_BY_CAMERA[camera]
    sheets_of_camera = [sheet for sheet in corpus_folder.sheets if _camera_in(sheet) == camera]
    sheet, rows = corpus_folder.read_coding_sheet(
        "SMIC-E",
        read=lambda path: read_rows(path, _COLUMNS, _REQUIRED_COLUMNS),
        candidates=sheets_of_camera or corpus_folder.sheets,
    )

    builder = CorpusBuilder(_corpus_name("SMIC-E", camera))
    for row in rows:
        if row["onsetf"] or normalize_clip_name(row["filename"]):  # otherwise it is a note under the table
            with builder.noting_problems(row.place):
                _add_row(builder, row, clips, fps)
    for name, clip in clips.items():
        if re.search(r"_n\d+$", name):  # a clip with no micro-expression, which needs no row
            builder.add_video(name, parse_subject(name), clip.video_info(fps))
    return builder.build(sheet)


def _add_row(builder: CorpusBuilder, row: Row, clips: dict[str, FrameFolder], fps: float) -> None:
    """Add the clip and the events of one row of SMIC-E's sheet."""
    name = normalize_clip_name(row["filename"])
    if name is None or name not in clips:
        raise FleetingError(f"there is no folder of frames for {row['filename']}")
    info = clips[name].video_info(fps)
    first = parse_frame(row, "firstf")
    if not first <= info.first_number <= (row.number("lastf") or first):  # the images have been renumbered
        info = replace(info, first_number=first)
    video = builder.add_video(name, parse_subject(name), info)

    label = row["emotion"] or CLASSES.get(name.split("_")[1], "")
    further_events = [(onset, offset) for onset, offset in _FURTHER_EVENTS if row[onset]]
    for onset_column, offset_column in (_FIRST_EVENT, *further_events):
        frames = EventFrames(parse_frame(row, onset_column), None, parse_frame(row, offset_column))
        builder.annotate_frames(video, "micro", frames, label=label)


def _corpus_name(base_name: str, camera: str) -> str:
    return base_name if camera == DEFAULT_CAMERA else f"{base_name} {camera.upper()}"


def _camera_in(path: Path) -> str:
    """Return the camera that is named last in a path, or the default if none is."""
    words = re.split("[^a-z]+", path.as_posix().lower())
    cameras = [word for word in words if word in FPS_BY_CAMERA]
    return cameras[-1] if cameras else DEFAULT_CAMERA


def _find_clips(corpus_folder: CorpusFolder, parent_pattern: str) -> tuple[str, dict[str, FrameFolder]]:
    """Choose a camera, and return it with its clips. `parent_pattern` matches the path of a clip's parent folder.

    If the user named a sheet, its camera is preferred.
    """
    camera_by_folder = {
        folder: _camera_in(folder)
        for folder in corpus_folder.folders
        if re.search(parent_pattern, folder.parent.as_posix().lower()) and normalize_clip_name(folder.name)
    }
    preferred = list(FPS_BY_CAMERA)
    if corpus_folder.chosen_sheet:
        preferred.insert(0, _camera_in(corpus_folder.chosen_sheet))
    camera = min(camera_by_folder.values(), key=preferred.index, default=DEFAULT_CAMERA)

    def name_clip(folder: Path) -> str | None:
        return normalize_clip_name(folder.name) if camera_by_folder.get(folder) == camera else None

    return camera, corpus_folder.find_clips(name_clip)
