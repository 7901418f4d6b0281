"""Finds the inputs among the paths that a user names, and gives each a results folder of its own."""

import os
import unicodedata
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path, PurePosixPath

from fleeting.camera.files.inputs import find_inputs, holds_inputs, input_name
from fleeting.camera.files.options import InputOptions
from fleeting.camera.files.recording import is_recording
from fleeting.errors import FleetingError
from fleeting.storage.run_info import RUN, InputInfo, read_unchecked_run
from fleeting.storage.study import StudyMember, is_study, read_study


@dataclass
class AnalysisTask:
    """One input to analyze."""

    path: Path
    name: str  # of its results folder, relative to the study's
    options: InputOptions
    member: StudyMember = field(default_factory=StudyMember)


@dataclass
class StudyInputs:
    """The inputs of one command, and what the user should hear about them."""

    tasks: list[AnalysisTask]
    is_study: bool  # whether several inputs, or a folder of them, were named
    skipped: list[tuple[Path, str]]  # files that are not inputs, and why
    has_tables: bool = False  # whether the user gave a manifest or a table of trials
    faults: list[str] = field(default_factory=list)  # errors in the tables that the user gave
    notes: list[str] = field(default_factory=list)  # warnings
    manifest_columns: list[str] = field(default_factory=list)  # those used, so the user can see that one was not


def fold_name(name: str) -> str:
    """Return a form of `name` that is equal for any two names that some file system takes to be the same."""
    return unicodedata.normalize("NFC", name).casefold()


def collect_inputs(paths: list[Path], out: Path, options: InputOptions) -> StudyInputs:
    """Return a task for each input that `paths` name or hold.

    Results folders mirror the subfolders of a folder. Inputs that would still share one get more of their paths.
    """

    def holds_results(folder: Path) -> bool:
        is_output = (folder / RUN).exists() or is_study(folder) or folder.resolve() == out.resolve()
        return is_output and not is_recording(folder)

    skipped: list[tuple[Path, str]] = []
    found: dict[Path, AnalysisTask] = {}  # by real path, so that an input which is named twice is analyzed once
    searched_a_folder = False
    for named in paths:
        if not holds_inputs(named, holds_results):
            found.setdefault(named.resolve(), AnalysisTask(named, _folder_name((), named), options))
            continue
        searched_a_folder = True
        inside = list(find_inputs(named, holds_results, lambda path, reason: skipped.append((path, reason))))
        if not inside:
            raise FleetingError(f"{named} holds no video, numbered images or session. Check the path.")
        for path in inside:
            subfolders = path.relative_to(named).parts[:-1]
            found.setdefault(path.resolve(), AnalysisTask(path, _folder_name(subfolders, path), options))

    tasks = list(found.values())
    inputs = StudyInputs(tasks, searched_a_folder or len(tasks) > 1, skipped)
    names = _make_names_unique([task.path for task in tasks], [task.name for task in tasks])
    if inputs.is_study:
        names = _keep_earlier_names(list(found), names, out)
    for task, name in zip(tasks, names, strict=True):
        task.name = name
    return inputs


def _folder_name(subfolders: tuple[str, ...], path: Path) -> str:
    return PurePosixPath(*subfolders, input_name(path)).as_posix()


def _make_names_unique(paths: list[Path], names: list[str]) -> list[str]:
    """Return the names of the inputs' results folders, changed where two would be the same folder."""
    names = list(names)
    groups = defaultdict[str, list[int]](list)
    for index, name in enumerate(names):
        groups[fold_name(name)].append(index)
    for group in groups.values():
        if len(group) > 1:
            longer_names = _lengthen_names([paths[index] for index in group], [names[index] for index in group])
            for index, name in zip(group, longer_names, strict=True):
                names[index] = name

    # Number those that still clash, such as two that differ only in letter case.
    seen = Counter[str]()
    for index, name in enumerate(names):
        seen[fold_name(name)] += 1
        if seen[fold_name(name)] > 1:
            names[index] = f"{name}-{seen[fold_name(name)]}"
    return names


def _lengthen_names(paths: list[Path], names: list[str]) -> list[str]:
    """Tell inputs of one name apart by their folders, from the first that differs, and if need be by their suffixes."""
    all_parts = [Path(os.path.abspath(path)).parts[1:] for path in paths]  # noqa: PTH100
    levels = zip(*all_parts, strict=False)
    common_depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    for parts, name in zip(all_parts, names, strict=True):
        # No name may lose a subfolder that it has already.
        common_depth = min(common_depth, len(parts) - 1 - name.count("/"))

    longer = [
        "/".join((*parts[common_depth:-1], input_name(path))) for path, parts in zip(paths, all_parts, strict=True)
    ]
    uses = Counter(map(fold_name, longer))
    for index, (path, parts) in enumerate(zip(paths, all_parts, strict=True)):
        if uses[fold_name(longer[index])] > 1 and not path.is_dir():
            longer[index] += Path(parts[-1]).suffix.replace(".", "-")
    return longer


def _keep_earlier_names(real_paths: list[Path], names: list[str], out: Path) -> list[str]:
    """Return the names, changed so that each input keeps the results folder that an earlier run gave it.

    Otherwise a new input of the same name could rename an old one, which would then be counted twice.
    """
    earlier = _read_earlier_names(out)
    kept = {fold_name(earlier[path]) for path in real_paths if path in earlier}
    taken = kept | set(map(fold_name, names))
    final_names = []
    for path, name in zip(real_paths, names, strict=True):
        if path in earlier:
            final_names.append(earlier[path])
        elif fold_name(name) in kept:
            numbered = (f"{name}-{number}" for number in count(2))
            final_names.append(next(free for free in numbered if fold_name(free) not in taken))
        else:
            final_names.append(name)
    return final_names


def _read_earlier_names(out: Path) -> dict[Path, str]:
    """Return the name of each results folder in the study, by its input's path before and after any move."""
    names: dict[Path, str] = {}
    for name in read_study(out):
        with suppress(FleetingError, OSError):
            info = InputInfo.from_dict(read_unchecked_run(out / name))
            if info.input_path and info.input_relative:
                names[Path(info.input_path)] = name
                names[(out / name / info.input_relative).resolve()] = name
    return names
