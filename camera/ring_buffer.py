"""The ring buffer: one writer, and two readers with cursors of their own."""

from queue import SimpleQueue
from typing import Any

from numpy.typing import NDArray

from fleeting.camera.timestamps import FrameMetadata

RING_S = 4.0
MAX_BYTES = 2 << 30


def slots_for(fps: float, frame_bytes: int) -> int:
    return min(round(RING_S * fps), MAX_BYTES // frame_bytes)


class RingBuffer:
    """Frame n lies in slot n modulo the ring's length, and each reader gets its stamp by a queue; None ends that.

    A slot is the recorder's until it has moved `recorded` past it. When none is free, the newest frame is dropped. Any
    other reader holds nothing: it copies, and learns whether it was overtaken.
    """

    def __init__(self, slots: NDArray[Any]) -> None:
        slots.fill(0)  # so that no page is first touched while frames are coming
        self.slots = slots
        self.published = self.recorded = 0
        self.to_recorder: SimpleQueue[FrameMetadata | None] = SimpleQueue()
        self.to_analysis: SimpleQueue[FrameMetadata | None] = SimpleQueue()

    @property
    def fill(self) -> float:
        return (self.published - self.recorded) / len(self.slots)

    def slot(self, frame: int) -> NDArray[Any]:
        pixels: NDArray[Any] = self.slots[frame % len(self.slots)]
        return pixels

    def publish(self, pixels: NDArray[Any], stamp: FrameMetadata) -> None:
        self.slot(self.published)[:] = pixels
        self.published += 1
        self.to_analysis.put(stamp)
        self.to_recorder.put(stamp)

    def copy(self, first: int, out: NDArray[Any]) -> bool:
        """Fills `out` with the frames from `first` on. False if the writer may have reached any of them."""
        for index, pixels in enumerate(out):
            pixels[:] = self.slot(first + index)
        return self.published - first < len(self.slots)

    def drain(self) -> None:
        """Stands in for the recorder where nothing is stored."""
        while self.to_recorder.get():
            self.recorded += 1

    def close(self) -> None:
        self.to_analysis.put(None)
        self.to_recorder.put(None)
