"""Finds the results that make up a study, and reads and writes its study.json.

study.json lists a study's results folders, with what the study's tables need to know of each: the participant, the
condition and the trials.
"""

import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, StrictStr

from fleeting.camera.files.inputs import find_inputs
from fleeting.camera.files.recording import HEADER, is_recording
from fleeting.errors import FleetingError
from fleeting.storage.files import (
    PARSE_ERRORS,
    StorageError,
    describe_error,
    is_valid_path,
    read_versioned_json,
    write_json,
)
from fleeting.storage.run_info import EVENTS, RUN
from fleeting.validation import Amount, translate_validation_errors

FORMAT_VERSION = 1
STUDY = "study.json"
ALL_EVENTS = "study_events.csv"
ALL_TRIALS = "study_trials.csv"


class Trial(NamedTuple):
    """A named interval of a video, in seconds."""

    name: StrictStr
    start_s: Amount
    end_s: Amount
    condition: StrictStr = ""  # if not empty, it takes the place of the video's condition


@dataclass
class StudyMember:
    """What a study knows of one of its videos or sessions."""

    participant: str = ""
    condition: str = ""
    trials: list[Trial] = field(default_factory=list)  # from a table of trials; if empty, the markers define them
    failure: str = ""  # why its analysis failed, if it did


StudyMembers = dict[str, StudyMember]  # by the path of each one's results, relative to the study's folder


def _check_trial_times(trial: Trial) -> Trial:
    if trial.end_s <= trial.start_s:
        raise FleetingError("a trial's times are out of order")
    return trial


def _check_inside_study(name: str) -> str:
    if not is_valid_path(name):
        raise FleetingError(f"{name!r} cannot be a folder's name")
    if ".." in PurePosixPath(name).parts or Path(name).anchor:
        raise FleetingError(f"{name} is not within it")
    return name


class _StoredMember(BaseModel):
    """A `StudyMember` as study.json has it."""

    model_config = ConfigDict(extra="forbid")

    participant: StrictStr
    condition: StrictStr
    trials: list[Annotated[Trial, AfterValidator(_check_trial_times)]]
    failure: StrictStr


class _StudyFile(BaseModel):
    """The content of study.json, apart from its format version."""

    inputs: dict[Annotated[StrictStr, AfterValidator(_check_inside_study)], _StoredMember]


def is_study(folder: Path) -> bool:
    """Return whether a folder has a study.json."""
    return (folder / STUDY).is_file()


def read_study(folder: Path) -> StudyMembers:
    """Return the members that a folder's study.json lists. There are none if it has no such file."""
    if not is_study(folder):
        return {}
    path = folder / STUDY
    try:
        content = read_versioned_json(path, FORMAT_VERSION)
        with translate_validation_errors():
            study = _StudyFile.model_validate(content)
    except StorageError:
        raise
    except PARSE_ERRORS as error:
        raise StorageError(f"{path} is damaged ({describe_error(error)}). Delete it, and analyse again.") from error
    return {name: StudyMember(**dict(member)) for name, member in study.inputs.items()}


def write_study(folder: Path, members: StudyMembers) -> None:
    """Write a folder's study.json, and create the folder if need be."""
    inputs = {name: asdict(member) for name, member in sorted(members.items())}
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / STUDY, {"format_version": FORMAT_VERSION, "inputs": inputs})


def find_results(folder: Path) -> StudyMembers:
    """Return the members of the study in a folder, together with any other results at any depth under it."""
    members = read_study(folder)
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        holds_results = RUN in files and (EVENTS in files or HEADER in files)
        if holds_results and Path(parent) != folder:
            members.setdefault(Path(parent).relative_to(folder).as_posix(), StudyMember())
    return members


def without_demos(members: StudyMembers) -> StudyMembers:
    """Leave out the results of the demo. A member that has a participant is kept, whatever its name."""
    return {
        name: member for name, member in members.items() if member.participant or not re.fullmatch(r"demo(-\d+)?", name)
    }


def find_member(results_folder: Path) -> StudyMember:
    """Return what the nearest study above a results folder knows of it, or an empty member if none knows it."""
    folder = results_folder.resolve()
    for parent in folder.parents:
        if is_study(parent):
            return read_study(parent).get(folder.relative_to(parent).as_posix(), StudyMember())
    return StudyMember()


def is_openable(folder: Path) -> bool:
    """Return whether a folder holds a live session, ended or not, or the results of a finished analysis."""
    return is_recording(folder) or all((folder / name).is_file() for name in (EVENTS, RUN))


def list_folder_contents(folder: Path) -> list[Path]:
    """Return the videos, sessions and results under a folder, or the folder itself if it is a series of images."""

    def is_analysis(path: Path) -> bool:
        return (path / RUN).exists() and not is_recording(path)

    candidates = [folder / name for name in find_results(folder)]
    analyses = [path for path in candidates if is_openable(path) and not is_recording(path)]
    videos_and_sessions = find_inputs(folder, is_analysis)  # which skips the folders of analyses
    return sorted([*analyses, *videos_and_sessions])


@dataclass
class StudyFolder:
    """The folder in which the dashboard keeps its work. The subfolders have the names that the commands use."""

    root: Path

    @property
    def sessions(self) -> Path:
        """The folder of live sessions."""
        return self.root / "sessions"

    @property
    def results(self) -> Path:
        """The folder of analyses."""
        return self.root / "results"

    def members(self) -> StudyMembers:
        """Return all the sessions and analyses, by their paths relative to `root`."""
        members = {}
        for subfolder in self.sessions, self.results:
            for name, member in find_results(subfolder).items():
                members[f"{subfolder.name}/{name}"] = member
        return members

    def folders(self) -> list[Path]:
        """Return the folders of the members that can be opened, newest first."""
        folders = [self.root / name for name in self.members()]
        return sorted(filter(is_openable, folders), key=lambda folder: folder.stat().st_mtime, reverse=True)
