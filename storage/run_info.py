"""The file names of a results folder, and the content of its run.json.

run.json records what was analyzed, with which settings and model, and how much of it could be measured. It is checked
once, as it becomes a `RunInfo`, so that the code that uses it can trust it.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, field_validator

from fleeting.analysis.settings import Settings, Status
from fleeting.camera.chunk import FaceSelection, SourceInfo
from fleeting.camera.files.inputs import is_same_input
from fleeting.camera.files.options import SIGNAL_OPTIONS, InputOptions
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError
from fleeting.validation import MAX_AMOUNT, Amount, InvalidFieldError, number_between, translate_validation_errors

FORMAT_VERSION = 2
FIRST_VERSION_WITH_SIGNALS = 2
RUN = "run.json"
EVENTS = "events.csv"
FRAMES = "frames.parquet"
REPORT = "report.html"
PARTIAL_EVENTS = "events.partial"
PARTIAL_FRAMES = "frames.partial"
ROWS_PER_GROUP = 8192  # in each row group of frames.parquet

REQUIRED_SETTINGS = {"sensitivity", "min_eye_px", "max_turn_deg"}  # messages quote these, so no default may stand in


def _refuse_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("no path or spreadsheet cell can hold a NUL")
    return text


def _parse_settings(stored: object) -> Settings:
    if not isinstance(stored, dict) or not stored.keys() >= REQUIRED_SETTINGS:
        raise ValueError("a setting is missing")
    return Settings(**stored)


def _parse_options(stored: object) -> InputOptions:
    if not isinstance(stored, dict):
        raise ValueError("not a JSON object")
    return InputOptions(**stored)


def _serialize_options(options: InputOptions) -> dict[str, Any]:
    """Return the options by name. Those of the signals are left out unless they were given, as in format version 1."""
    return {name: value for name, value in asdict(options).items() if value is not None or name not in SIGNAL_OPTIONS}


Text = Annotated[str, AfterValidator(_refuse_nul)]
Count = Annotated[int, Field(ge=0, le=MAX_AMOUNT)]
AtLeastOne = Annotated[float, number_between(1, MAX_AMOUNT)]
Coordinate = Annotated[float, number_between(-MAX_AMOUNT, MAX_AMOUNT)]
StoredSettings = Annotated[Settings, PlainValidator(_parse_settings), PlainSerializer(asdict, return_type=Any)]
StoredOptions = Annotated[InputOptions, PlainValidator(_parse_options), PlainSerializer(_serialize_options)]


class _JsonObject(BaseModel):
    """A JSON object that is written back as it was read: unknown keys are kept, and absent keys stay absent."""

    model_config = ConfigDict(strict=True, frozen=True, extra="allow")

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Check `content`, and raise `InvalidFieldError` for the first key that is missing or wrong."""
        with translate_validation_errors():
            return cls.model_validate(dict(content))

    def to_dict(self) -> dict[str, Any]:
        """Return the content as plain dicts, lists, strings and numbers, just as it reads back from a file."""
        content: dict[str, Any] = json.loads(json.dumps(self.model_dump(exclude_unset=True)))
        return content

    def updated(self, **changes: Any) -> Self:
        """Return a checked copy in which these keys are set. Give their values as JSON has them."""
        return self.from_dict(self.to_dict() | changes)


class ModelInfo(_JsonObject):
    """The trained model's method, and its measured rate of false micro-expressions."""

    method: Text
    false_alarms_a_minute: Amount | None
    measured_on: Text


class Versions(_JsonObject):
    """The versions of fleeting and, under their own names, of Python and the main libraries."""

    fleeting: Text


class StoredSelection(_JsonObject):
    """A `FaceSelection` as run.json has it."""

    model_config = ConfigDict(extra="forbid")

    frame: Count
    x: Coordinate
    y: Coordinate


class NeutralInfo(_JsonObject):
    """The neutral face that the signals are measured from."""

    kind: Literal["resting", "stretch", "marker"]
    start_s: Coordinate = 0  # of a stretch or a marker
    end_s: Coordinate = 0
    marker: str = ""
    problem: str = ""  # why the resting level stands in for what the user named, if it does


class SignalsInfo(_JsonObject):
    """What the signals are measured from, and how fine they are."""

    neutral: NeutralInfo
    eye_distance_mm: Amount
    noise_mm: dict[str, float | None]  # at rest, by each unit's column; None where there was too little rest


class InputInfo(_JsonObject):
    """The part of run.json that describes the input. It is known before any frame is analyzed."""

    input: Text  # a file's name as it was given, or a camera's address
    fps: AtLeastOne  # the capture rate
    fps_from: Text  # where that rate came from
    saved_every: AtLeastOne = 1  # the camera saved one frame in this many

    input_path: Text = ""  # absolute; absent for an array
    input_relative: Text = ""  # the same path, relative to the results folder
    input_digest: str | None = None  # identifies a file
    first_number: Count = 0  # the number of the first image of a series
    retimed: Text = ""  # why the clip looks like slow motion, if it does
    from_phone: bool = False  # a phone saved it at a rate that could hide slow motion

    participant: Text = ""
    condition: Text = ""
    started: str | None = None  # the time at which a live session began, which identifies it
    frames_lost_by_cause: dict[str, Count] = Field(default_factory=dict)

    @classmethod
    def from_source(cls, source: SourceInfo, **other_keys: Any) -> Self:
        """Describe an open source. `other_keys` add to the source's own metadata, or replace it."""
        content = {
            "input": source.name,
            "fps": source.fps,
            "fps_from": source.fps_from,
            **source.metadata,
            **other_keys,
        }
        try:
            return cls.from_dict(content)
        except InvalidFieldError as error:
            raise FleetingError(f"The metadata of {source.name} is damaged: {error}") from error

    def is_input(self, path: Path) -> bool:
        """Return whether `path` holds the very input that was analyzed, even if it has been moved or renamed."""
        return is_same_input(path, {"started": self.started, "input_digest": self.input_digest})


class RunInfo(InputInfo):
    """The content of run.json.

    Keys that fleeting writes but never reads, such as `backend` and a live session's `camera` and `setup`, are kept
    unchecked, like unknown ones.
    """

    format_version: int = FORMAT_VERSION
    complete: bool = False  # whether the analysis or session ended, and its tables were written

    # What the source failed to deliver: see `camera.chunk.Losses`.
    frames_lost: Count
    gaps: Count
    uneven_intervals: Count
    damaged_frames: Count
    missing_pictures: Count
    truncated: bool

    # What was measured and found: see `analysis.coverage.RunStatistics`.
    frames: Count
    duration_s: Amount
    measured_share: Amount
    frames_by_status: dict[str, Count]
    measured_share_by_region: dict[str, Amount]
    events_by_kind: dict[str, Count]
    signals: SignalsInfo | None = None  # absent until the last frame is known, and in format version 1

    # Repeated frames: see `camera.files.duplicates`. A live session does not look for them, and has none of these.
    fps_analysed: Amount = 0  # the rate of the frames that are not repeats
    frames_repeated: Count = 0
    frames_identical: Count = 0
    scene_cuts: Count = 0

    # What is needed to repeat the analysis.
    settings: StoredSettings
    options: StoredOptions = Field(default_factory=InputOptions)
    choices: list[StoredSelection]
    pictures: bool = True  # whether the report shows the face
    model: ModelInfo = Field(
        default_factory=lambda: ModelInfo(method="window", false_alarms_a_minute=None, measured_on="")
    )
    model_file: Text | None  # None for the default model
    model_sha256: Text
    versions: Versions
    timings: dict[str, Any] = Field(default_factory=dict)

    @field_validator("frames_by_status")
    @classmethod
    def _require_measured_count(cls, counts: dict[str, int]) -> dict[str, int]:
        if Status.OK.label not in counts:
            raise ValueError("the count of measured frames is missing")
        return counts

    @property
    def has_signals(self) -> bool:
        """Whether the table of frames has the signals, which the results of an earlier release lack."""
        return self.format_version >= FIRST_VERSION_WITH_SIGNALS

    @property
    def face_selections(self) -> list[FaceSelection]:
        """The faces that were chosen, in the form that the pipeline takes."""
        return [FaceSelection(choice.frame, choice.x, choice.y) for choice in self.choices]

    def to_dict(self) -> dict[str, Any]:
        """Return the content as plain JSON values, with the format version first."""
        content = super().to_dict()
        first = {key: content[key] for key in ("format_version", "complete") if key in content}
        return first | content


def read_unchecked_run(folder: Path) -> dict[str, Any]:
    """Return the JSON object in a folder's run.json. Pass it to `check_run` before trusting any key."""
    try:
        return dict(json.loads((folder / RUN).read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        raise StorageError(f"{folder} is not a results folder: it has no {RUN}.") from None
    except (OSError, TypeError, ValueError, RecursionError) as error:
        raise StorageError(f"{folder / RUN} cannot be read: {error}") from error


def check_run(content: Mapping[str, Any], folder: Path, cure: str = "Restore it, or analyse again.") -> RunInfo:
    """Check the content of a folder's run.json. If it is damaged, raise a `StorageError` that ends with `cure`."""
    try:
        return RunInfo.from_dict(content)
    except InvalidFieldError as error:
        raise StorageError(f"{folder / RUN} is damaged: {error.field} is missing or wrong. {cure}") from error
