"""study.json: which results folders make up a study, and what the tables over them need to know of each.

The folder in which the dashboard keeps sessions and results, under the names that the commands use.
"""

import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, StrictStr

from fleeting.camera.files.inputs import find_inputs
from fleeting.camera.files.recording import HEADER, is_recording
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError, atomic_write, check_version
from fleeting.storage.run_info import EVENTS, RUN
from fleeting.validation import Amount, translate_validation_errors

FORMAT_VERSION = 1
STUDY = "study.json"
ALL_EVENTS = "study_events.csv"
ALL_TRIALS = "study_trials.csv"


class Trial(NamedTuple):
    name: StrictStr
    start_s: Amount
    end_s: Amount
    condition: StrictStr = ""  # in place of the video's


@dataclass
class StudyMember:
    participant: str = ""
    condition: str = ""
    trials: list[Trial] = field(default_factory=list)  # from a table; without them, its markers' are used
    failure: str = ""


StudyMembers = dict[str, StudyMember]  # by the way from the study's folder to their results


def _check_trial_times(trial: Trial) -> Trial:
    if trial.end_s <= trial.start_s:
        raise FleetingError("a trial's times are out of order")
    return trial


def _check_inside_study(name: str) -> str:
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
    return (folder / STUDY).is_file()


def read_study(folder: Path) -> StudyMembers:
    if not is_study(folder):
        return {}
    try:
        content = dict(json.loads((folder / STUDY).read_bytes()))
        check_version(folder / STUDY, content.get("format_version"), FORMAT_VERSION)
        with translate_validation_errors():
            study = _StudyFile.model_validate(content)
    except StorageError:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        cause = str(error).rstrip(".")
        raise StorageError(f"{folder / STUDY} is damaged ({cause}). Delete it, and analyse again.") from error
    return {name: StudyMember(**dict(member)) for name, member in study.inputs.items()}


def results_in(folder: Path) -> StudyMembers:
    """The members of the study that is there, and any other results that lie in it."""
    members = read_study(folder)
    for place, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if RUN in files and (EVENTS in files or HEADER in files) and Path(place) != folder:
            members.setdefault(Path(place).relative_to(folder).as_posix(), StudyMember())
    return members


def without_demos(members: StudyMembers) -> StudyMembers:
    return {name: one for name, one in members.items() if one.participant or not re.fullmatch(r"demo(-\d+)?", name)}


def write_study(folder: Path, members: StudyMembers) -> None:
    inputs = {name: asdict(member) for name, member in sorted(members.items())}
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(folder / STUDY) as draft:
        draft.write_text(json.dumps({"format_version": FORMAT_VERSION, "inputs": inputs}, indent=2) + "\n")


def member_of(results: Path) -> StudyMember:
    """What the study that a results folder lies in knows of it."""
    folder = results.resolve()
    root = next((parent for parent in folder.parents if (parent / STUDY).is_file()), None)
    return read_study(root).get(folder.relative_to(root).as_posix(), StudyMember()) if root else StudyMember()


def is_openable(folder: Path) -> bool:
    return is_recording(folder) or all((folder / name).is_file() for name in (EVENTS, RUN))


def folder_contents(folder: Path) -> list[Path]:
    """The videos, sessions and results that are in a folder; or the folder, if it is a series of images."""
    results = [path for name in results_in(folder) if is_openable(path := folder / name) and not is_recording(path)]
    return sorted([*results, *find_inputs(folder, lambda inner: (inner / RUN).exists() and not is_recording(inner))])


@dataclass
class StudyFolder:
    root: Path

    @property
    def sessions(self) -> Path:
        return self.root / "sessions"

    @property
    def results(self) -> Path:
        return self.root / "results"

    def members(self) -> StudyMembers:
        """By the way from the root."""
        places = self.sessions, self.results
        return {f"{place.name}/{name}": member for place in places for name, member in results_in(place).items()}

    def folders(self) -> list[Path]:
        """The newest first."""
        found = [folder for name in self.members() if is_openable(folder := self.root / name)]
        return sorted(found, key=lambda folder: folder.stat().st_mtime, reverse=True)
