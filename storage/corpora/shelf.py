"""The sheets and the folders of frames under a corpus's folder."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fleeting.analysis.learning.corpus import VideoInfo
from fleeting.analysis.take import InputOptions
from fleeting.camera.images import numbered_images
from fleeting.storage.sheets import SUFFIXES

DEEPEST = 7
SHEETS_DEEPEST = 2
MAX_FOLDERS = 50_000


@dataclass(frozen=True)
class FrameFolder:
    folder: Path
    first: int
    last: int
    cropped: bool

    def footage(self, fps: float) -> VideoInfo:
        return VideoInfo(self.folder, fps, (self.last - self.first) / fps, self.first, InputOptions(fps))


def number_in(name: str) -> str:
    """`sub01`, `s1`, `001` and `spNO.1` are all subject 1."""
    if not (digits := re.search(r"[0-9]{1,9}", name)):
        raise ValueError(f"the subject, {name!r}, has no number")
    return str(int(digits[0]))


class CorpusFolder:
    """`sheet` is the one to use, where the folder holds several."""

    def __init__(self, root: Path, sheet: Path | None = None) -> None:
        self.root, self.sheets, self.folders = root, list[Path](), list[Path]()
        for place, folders, files in os.walk(root, followlinks=True):
            depth = len(Path(place).relative_to(root).parts)
            folders[:] = sorted(name for name in folders if depth < DEEPEST and not name.startswith((".", "__MACOSX")))
            self.folders.append(Path(place))
            if len(self.folders) > MAX_FOLDERS:
                raise ValueError(f"{root} holds over {MAX_FOLDERS:,} folders. Name the corpus's own.")
            if depth <= SHEETS_DEEPEST:
                tables = (
                    name for name in files if name.lower().endswith(SUFFIXES) and not name.startswith((".", "~$"))
                )
                self.sheets += [Path(place, name) for name in sorted(tables)]
        self.named = sheet

    def clips(self, name_of: Callable[[Path], str | None]) -> dict[str, FrameFolder]:
        """The folders that `name_of` knows, by that name in lower case. Of copies, the longest and uncropped one."""
        ranked = sorted(self._named(name_of), key=lambda item: (item[1].last - item[1].first, not item[1].cropped))
        return dict(ranked)

    def _named(self, name_of: Callable[[Path], str | None]) -> Iterator[tuple[str, FrameFolder]]:
        for folder in self.folders:
            if (name := name_of(folder)) and len(images := numbered_images(folder)) > 1:
                cropped = images[min(images)].name.lower().startswith("reg_")
                yield name.casefold(), FrameFolder(folder, min(images), max(images), cropped)
