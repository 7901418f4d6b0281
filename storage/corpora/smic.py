"""SMIC, whose folders are its labels, and SMIC-E, which has longer clips and a sheet."""

import re
from dataclasses import replace
from pathlib import Path

from fleeting.analysis.evaluation.corpus import NONE, Annotation, Corpus, boundaries_from_apex
from fleeting.errors import FleetingError
from fleeting.storage.corpora.builder import CorpusBuilder, CorpusFolder, FrameFolder, frame, number_in
from fleeting.storage.corpora.casme_samm import one_sheet
from fleeting.storage.spreadsheets import read_rows

RATES = {"hs": 100, "vis": 25, "nir": 25}  # the first of these cameras that a folder holds is used
CLASSES = {"ne": "negative", "po": "positive", "sur": "surprise"}
_TIMES = [(f"onset{n}f", f"offset{n}f") for n in ("", "2", "3")]
_COLUMNS = dict.fromkeys(("subject", "filename", "firstf", "lastf", "emotion", *sum(_TIMES, ())), ())


def clip_name(name: str) -> str | None:
    """`s01_po_02` and `s1_po_02` are both `1/s1_po_02`."""
    found = re.fullmatch(r"s0*(\d+)(_\w+)", name.casefold())
    return found and f"{found[1]}/s{found[1]}{found[2]}"


def _camera(path: Path) -> str:
    """The one that is named last in the path."""
    return ["hs", *(word for word in re.split("[^a-z]+", path.as_posix().lower()) if word in RATES)][-1]


def _clips(shelf: CorpusFolder, parents: str) -> tuple[str, dict[str, FrameFolder]]:
    """Those of one camera, among the folders whose parents' path ends as given."""
    ours = {f for f in shelf.folders if re.search(parents, f.parent.as_posix().lower()) and clip_name(f.name)}
    camera = min(map(_camera, ours), key=list(RATES).index, default="hs")
    if shelf.named and any(_camera(folder) == _camera(shelf.named) for folder in ours):
        camera = _camera(shelf.named)
    return camera, shelf.clips(lambda f: clip_name(f.name) if f in ours and _camera(f) == camera else None)


def load_smic(shelf: CorpusFolder) -> Corpus | None:
    camera, clips = _clips(shelf, rf"/s\d+/(micro/({'|'.join(CLASSES.values())})|non_micro)$")
    gathering = CorpusBuilder("SMIC" + f" {camera.upper()}" * (camera != "hs"))
    for name, clip in clips.items():
        video = gathering.video(name, name.partition("/")[0], clip.footage(RATES[camera]))
        label = clip.folder.parent.name.lower()
        whole = boundaries_from_apex(0, None, video.footage.seconds)
        gathering.mark(
            video, Annotation(NONE, whole) if label == "non_micro" else Annotation("micro", whole, label=label)
        )
    return gathering.corpus() if clips else None


def load_smic_extended(shelf: CorpusFolder) -> Corpus | None:
    camera, clips = _clips(shelf, r"/s\d+$")
    clips = {name: clip for name, clip in clips.items() if re.fullmatch(r"\d+/s\d+_(ne_|po_|sur_|n)\d+", name)}
    if not clips:
        return None
    sheets = [sheet for sheet in shelf.sheets if _camera(sheet) == camera] or shelf.sheets
    sheet, rows = one_sheet(shelf, "SMIC-E", lambda s: read_rows(s, _COLUMNS, ("filename", "onsetf", "firstf")), sheets)
    gathering = CorpusBuilder("SMIC-E" + f" {camera.upper()}" * (camera != "hs"))
    for row in (row for row in rows if row["onsetf"] or clip_name(row["filename"])):  # notes may trail the table
        with gathering.row(row.place):
            if (name := clip_name(row["filename"]) or "") not in clips:
                raise FleetingError(f"there is no folder of frames for {row['filename']}")
            footage = clips[name].footage(RATES[camera])
            first = frame(row, "firstf")
            if not first <= footage.first_number <= (row.number("lastf") or first):  # the frames were numbered anew
                footage = replace(footage, first_number=first)
            video = gathering.video(name, number_in(name), footage)
            label = row["emotion"] or CLASSES.get(name.split("_")[1], "")
            for onset, offset in (pair for pair in _TIMES if row[pair[0]] or pair == _TIMES[0]):
                gathering.mark_frames(video, "micro", (frame(row, onset), None, frame(row, offset)), label=label)
    for name in (name for name in clips if re.search(r"_n\d+$", name)):
        gathering.video(name, number_in(name), clips[name].footage(RATES[camera]))
    return gathering.corpus(sheet)
