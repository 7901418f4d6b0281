"""The ring buffer between a live session's acquisition thread and its two readers, the recorder and the analysis."""

from queue import SimpleQueue
from typing import Any

from numpy.typing import NDArray

from fleeting.camera.timestamps import FrameMetadata

RING_S = 4.0  # seconds of frames that the buffer holds,
MAX_BYTES = 2 << 30  # unless that would take more memory than this


def count_slots(fps: float, frame_bytes: int) -> int:
    """Return how many frames the ring buffer should hold."""
    return min(round(RING_S * fps), MAX_BYTES // frame_bytes)


class RingBuffer:
    """A fixed set of frame slots, (slots, height, width), with one writer and two readers.

    Frame n lies in slot n modulo the number of slots. Each reader gets the frames' metadata through its own queue, in
    which None marks the end.

    A slot belongs to the recorder until it has advanced `recorded` past that frame. While no slot is free, the writer
    must drop new frames. Other readers reserve nothing: they `copy` frames, and learn whether the writer overtook them.
    """

    def __init__(self, slots: NDArray[Any]) -> None:
        slots.fill(0)  # touch every page, so that no page fault delays a frame
        self.slots = slots
        self.published = 0  # frames written
        self.recorded = 0  # frames that the recorder has finished with
        self.to_recorder: SimpleQueue[FrameMetadata | None] = SimpleQueue()
        self.to_analysis: SimpleQueue[FrameMetadata | None] = SimpleQueue()

    @property
    def fill_fraction(self) -> float:
        """The fraction of the slots that are waiting for the recorder."""
        return (self.published - self.recorded) / len(self.slots)

    def slot(self, frame: int) -> NDArray[Any]:
        """Return a view of the slot that holds this frame number."""
        pixels: NDArray[Any] = self.slots[frame % len(self.slots)]
        return pixels

    def publish(self, pixels: NDArray[Any], metadata: FrameMetadata) -> None:
        """Copy a frame into the next slot, and announce it to both readers. The caller checks `fill_fraction` first."""
        self.slot(self.published)[:] = pixels
        self.published += 1
        self.to_analysis.put(metadata)
        self.to_recorder.put(metadata)

    def copy(self, first: int, out: NDArray[Any]) -> bool:
        """Fill `out` with the frames from `first` on. Return False if the writer may have overwritten any of them."""
        for index, pixels in enumerate(out):
            pixels[:] = self.slot(first + index)
        return self.published - first < len(self.slots)

    def drain(self) -> None:
        """Free each slot as soon as it is published. This replaces the recorder in a session that stores nothing."""
        while self.to_recorder.get():
            self.recorded += 1

    def close(self) -> None:
        """Tell both readers that no more frames will come."""
        self.to_analysis.put(None)
        self.to_recorder.put(None)
