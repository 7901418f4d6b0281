"""Tests of the decimation of long traces for display."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fleeting.app.traces import Series


@given(st.integers(1, 5000), st.data())
def test_decimation_keeps_every_peak(length, data):
    values = np.random.default_rng(length).normal(size=(2, length)).astype(np.float32)
    values[1, ::3] = np.nan
    start = data.draw(st.integers(0, length - 1))
    stop = data.draw(st.integers(start + 1, length))
    first_frames, minima, maxima = Series(values).decimate(start, stop, max_buckets=50)
    assert len(first_frames) <= 52
    assert first_frames[0] <= start
    assert minima[0].min() <= values[0, start:stop].min()
    assert maxima[0].max() >= values[0, start:stop].max()
    assert np.fmax.reduce(maxima[1], initial=-9) >= np.fmax.reduce(values[1, start:stop], initial=-9)
