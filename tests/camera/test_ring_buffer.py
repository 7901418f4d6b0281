import numpy as np

from fleeting.camera.ring_buffer import RingBuffer

PIXELS = np.zeros((1, 1), np.uint8)


def test_a_reader_learns_that_it_was_overtaken():
    ring = RingBuffer(np.empty((4, 1, 1), np.uint8))
    out = np.empty((2, 1, 1), np.uint8)
    for n in range(5):
        ring.publish(PIXELS + n, None)
    assert not ring.copy(1, out)  # its slot is the next to be written
    assert ring.copy(3, out)
    assert out.ravel().tolist() == [3, 4]
