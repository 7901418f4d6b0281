"""Time steps, and the network's inputs that are made from them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleeting.analysis.face.regions import FLOW_POINTS, REGIONS
from fleeting.analysis.methods.window.features import NetworkInputs
from fleeting.analysis.methods.window.resampling import STEP_HZ, Resampler, step_times
from fleeting.analysis.tracking.flow import FLOW_CHANNELS
from fleeting.analysis.tracking.measurements import Measurements


def measurements_of(times_s, flow):
    """Return measurements of a head that stands still, with this flow."""
    frames = len(times_s)
    return Measurements(
        first_frame=0,
        times_s=times_s,
        poses=np.tile(np.eye(2, 4, dtype=np.float32), (frames, 1, 1)),
        bins=np.zeros((frames, len(REGIONS), 32), np.float32),
        flow=flow,
        displacements=np.zeros((frames, len(REGIONS), 2), np.float32),
        in_view=np.ones((frames, len(REGIONS)), bool),
        centres=np.zeros((frames, len(REGIONS), 2), np.float32),
    )


def no_flow(frames):
    return np.zeros((frames, len(FLOW_POINTS), FLOW_CHANNELS), np.float32)


@given(fps=st.floats(10, 600), unevenness=st.floats(0, 0.5))
def test_time_steps_keep_a_steady_speed_at_any_rate(fps, unevenness):
    intervals_s = np.append(0, 1 + unevenness * np.sin(np.arange(40))) / fps
    flow = no_flow(len(intervals_s))
    flow[:, 0, 0] = 3 * intervals_s
    steps, completed = Resampler().push(measurements_of(7 + intervals_s.cumsum(), flow))
    assert completed[-1] == len(steps) > 0
    np.testing.assert_allclose(steps[:, 0], 3 * step_times(0, len(steps)), atol=1e-5)


@pytest.mark.parametrize("frames_per_step", [1, 2, 4])
def test_a_time_step_is_complete_at_the_frame_that_falls_on_its_end(frames_per_step):
    frames = np.arange(2000)
    times_s = frames / (frames_per_step * STEP_HZ)
    completed = Resampler().push(measurements_of(times_s, no_flow(len(frames)))).completed
    np.testing.assert_array_equal(completed, frames // frames_per_step)


def test_batch_sizes_change_no_time_step_and_no_input():
    fps = 40  # so that a frame may complete one time step, or two
    times_s = 7 + np.arange(8) / fps
    flow = np.random.default_rng(0).random(no_flow(8).shape, np.float32) / 100

    def steps_and_inputs(*batches):
        resampler = Resampler()
        inputs = NetworkInputs(fps)
        parts = [resampler.push(measurements_of(times_s[batch], flow[batch])).steps for batch in batches]
        return np.vstack([np.hstack([steps, inputs(steps)]) for steps in parts])

    np.testing.assert_array_equal(steps_and_inputs(slice(1), slice(1, 4), slice(4, 8)), steps_and_inputs(slice(8)))
