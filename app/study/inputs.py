"""From what was named on the command line to one order for each input."""

import os
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path, PurePosixPath

from fleeting.camera.files.inputs import find_inputs, holds_inputs, stem
from fleeting.camera.files.options import InputOptions
from fleeting.camera.files.recording import is_recording
from fleeting.errors import FleetingError
from fleeting.storage.run_info import RUN, InputInfo, read_unchecked_run
from fleeting.storage.study import StudyMember, is_study, read_study


@dataclass
class AnalysisTask:
    path: Path
    name: str  # of its results folder, from the study's
    take: InputOptions
    member: StudyMember = field(default_factory=StudyMember)


@dataclass
class StudyInputs:
    orders: list[AnalysisTask]
    is_study: bool
    passed: list[tuple[Path, str]]  # files that are not inputs, and why
    faults: list[str] = field(default_factory=list)  # of the tables that the user gave
    notes: list[str] = field(default_factory=list)
    used: list[str] = field(default_factory=list)  # the manifest's columns, so that one that was not known is seen


def fold_name(name: str) -> str:
    """Two names that one file system or another takes for the same."""
    return unicodedata.normalize("NFC", name).casefold()


def collect_inputs(inputs: list[Path], out: Path, take: InputOptions) -> StudyInputs:
    """Results mirror the subfolders of a folder. Inputs that would still share a name get more of their paths."""

    def holds_results(folder: Path) -> bool:
        ours = (folder / RUN).exists() or is_study(folder) or folder.resolve() == out.resolve()
        return ours and not is_recording(folder)

    passed: list[tuple[Path, str]] = []
    found: dict[Path, tuple[Path, tuple[str, ...]]] = {}  # by its real place: as it was named, and its subfolders
    study = False
    for named in inputs:
        if not holds_inputs(named, holds_results):
            found.setdefault(named.resolve(), (named, ()))
            continue
        if not (within := list(find_inputs(named, holds_results, lambda *why: passed.append(why)))):
            raise FleetingError(f"{named} holds no video, numbered images or session. Check the path.")
        study = True
        for path in within:
            found.setdefault(path.resolve(), (path, path.relative_to(named).parts[:-1]))
    paths = [path for path, _ in found.values()]
    names = _apart(paths, [PurePosixPath(*folders, stem(path)).as_posix() for path, folders in found.values()])
    if study := study or len(paths) > 1:
        names = _as_before(list(found), names, out)
    return StudyInputs([AnalysisTask(path, name, take) for path, name in zip(paths, names, strict=True)], study, passed)


def _as_before(places: list[Path], names: list[str], out: Path) -> list[str]:
    """An input keeps the folder that it has, or one that was renamed by a new neighbour would be counted twice."""
    before: dict[Path, str] = {}
    for name in read_study(out):
        with suppress(FleetingError, OSError):
            earlier = InputInfo.from_dict(read_unchecked_run(out / name))
            if earlier.input_path and earlier.input_relative:
                before[Path(earlier.input_path)] = name
                before[(out / name / earlier.input_relative).resolve()] = name
    kept = {fold_name(before[place]) for place in places if place in before}
    taken = kept | set(map(fold_name, names))
    for index, place in enumerate(places):
        if place in before:
            names[index] = before[place]
        elif fold_name(names[index]) in kept:
            names[index] = next(name for n in count(2) if fold_name(name := f"{names[index]}-{n}") not in taken)
    return names


def _apart(paths: list[Path], names: list[str]) -> list[str]:
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        groups.setdefault(fold_name(name), []).append(index)
    for group in (group for group in groups.values() if len(group) > 1):
        places = [Path(os.path.abspath(paths[index])).parts[1:] for index in group]  # noqa: PTH100
        shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*places, strict=False))))
        shared = min(shared, *(len(place) - 1 - names[i].count("/") for i, place in zip(group, places, strict=True)))
        short = ["/".join((*place[shared:-1], stem(paths[i]))) for i, place in zip(group, places, strict=True)]
        times = Counter(map(fold_name, short))
        for index, place, name in zip(group, places, short, strict=True):
            suffix = Path(place[-1]).suffix.replace(".", "-") * (
                times[fold_name(name)] > 1 and not paths[index].is_dir()
            )
            names[index] = name + suffix
    taken = Counter[str]()
    for index, name in enumerate(names):  # those that differ only in letter case
        taken[fold_name(name)] += 1
        names[index] += f"-{taken[fold_name(name)]}" * (taken[fold_name(name)] > 1)
    return names
