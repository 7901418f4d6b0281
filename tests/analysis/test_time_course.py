"""The fit of a rise, a hold and a fall."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleeting.analysis.time_course import fit_time_course


def half_cosine(times_s, span_s):
    """Return a ramp from 0 to 1 over this span."""
    return np.sin(np.pi / 2 * np.interp(times_s, span_s, (0, 1))) ** 2


@given(rise=st.floats(0.04, 0.2), hold=st.floats(0, 0.15), fall=st.floats(0.05, 0.25), back=st.floats(0.6, 1))
def test_the_fit_recovers_a_course(rise, hold, fall, back):
    boundaries_s = np.cumsum([0.3, rise, hold, fall])
    times_s = np.arange(240) / 200
    bump = half_cosine(times_s, boundaries_s[:2]) - back * half_cosine(times_s, boundaries_s[2:])
    signal = 2 * bump + 0.3 * times_s + np.random.default_rng(0).normal(0, 0.01, len(times_s))
    guess_s = boundaries_s + np.array([0.015, -0.01, 0.01, -0.02])
    course = fit_time_course(times_s, signal, guess_s, np.full(4, 0.02))
    assert course.boundaries_s == pytest.approx(boundaries_s, abs=0.008)
    assert (course.rise, course.fall) == pytest.approx((2, 2 * back), abs=0.06)
