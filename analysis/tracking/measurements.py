"""What the tracker hands to a spotter: the measurements of some consecutive frames."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import to_head_columns
from fleeting.analysis.tracking.drift import ImagingConditions
from fleeting.arrays import DeviceArray, Float32Array, Float64Array
from fleeting.kernels.params import Mask


@dataclass(frozen=True)
class Snapshot:
    """A copy of the part of one frame that shows the face, in which landmarks can be placed later."""

    frame: int
    pixels: NDArray[Any]
    corner: Float64Array  # the x and y in the frame of its top left pixel


@dataclass(frozen=True)
class AlignedFace:
    """The stabilized pixels behind some measurements.

    `patches` is valid only until the tracker is asked for the next measurements, so copy what you need to keep.
    """

    patches: DeviceArray  # (frames, *PATCH_SHAPE) float32, in the backend's memory
    shape: Float64Array  # the landmarks that the regions were placed on, in eye distances
    masks: list[Mask]  # one for each region
    conditions: ImagingConditions
    snapshots: tuple[Snapshot, ...] = ()  # of a segment's first frame, and of evenly spaced ones after it


@dataclass(frozen=True)
class Measurements:
    """What was measured in some consecutive frames of one segment. This is all that a spotter sees of a video."""

    first_frame: int
    times_s: Float64Array  # (frames,)
    poses: Float32Array  # (frames, 2, 4): affine maps from the head's x, y and z in eye distances to pixels
    bins: Float32Array  # (frames, regions, BINS): each region's gradient histogram
    flow: Float32Array  # (frames, flow points, FLOW_CHANNELS)
    displacements: Float32Array  # (frames, regions, 2): from the neutral face, in eye distances
    in_view: NDArray[np.bool_]  # (frames, regions): whether the region lies inside the frame
    centres: Float32Array  # (frames, regions, 2): where it lies, in pixels
    aligned_face: AlignedFace | None = None

    @cached_property
    def head(self) -> Float64Array:
        """The poses as (frames, HEAD_COLUMNS): the head's position, size and angles."""
        return to_head_columns(self.poses)


# The fields of `Measurements` that have an entry for each frame, in order.
PER_FRAME_FIELDS = ("times_s", "poses", "bins", "flow", "displacements", "in_view", "centres")
