"""Optical flow and the regions' displacements, from the sums of known motions."""

import numpy as np
import pytest

from fleeting.analysis.face.masks import PATCH_EYE_PX
from fleeting.analysis.face.regions import FLOW_POINTS
from fleeting.analysis.tracking.flow import REGION_MEMBERS, OpticalFlow

FPS = 40
FRAMES = 8
POSITIONS = np.column_stack([np.random.default_rng(0).normal(0, 0.5, (len(FLOW_POINTS), 3)), np.ones(len(FLOW_POINTS))])


def sums_of(steps_px, rng):
    """Return the backend's sums for random textures that move by (frames, flow points, 2) steps."""
    gradients = rng.normal(0, 0.05, (2, *steps_px.shape[:2], 400))
    x, y = gradients
    t = -(np.moveaxis(steps_px, -1, 0)[..., None] * gradients).sum(0) + rng.normal(0, 1e-4, x.shape)
    terms = x * x, x * y, y * y, x * t, y * t, t * t, x, y, t, 0.5 + x
    return np.stack([term.mean(-1) for term in terms], -1).astype(np.float32)


@pytest.fixture(scope="module")
def sums():
    """The head shifts and turns, and one region moves down."""
    steps_px = np.tile(POSITIONS @ [[0.05, 0], [0, 0.04], [0.03, 0], [0.1, -0.05]], (FRAMES, 1, 1))
    steps_px[:, REGION_MEMBERS[1], 1] += 0.3
    return sums_of(steps_px, np.random.default_rng(1))


def test_the_heads_motion_is_taken_out(sums):
    _, displacements = OpticalFlow(FPS).push(sums, POSITIONS)
    displacements_px = displacements[-1] * PATCH_EYE_PX
    assert displacements_px[1] == pytest.approx([0, 0.3 * FRAMES], abs=0.25)
    assert np.abs(np.delete(displacements_px, 1, 0)).max() < 0.15


def test_batch_sizes_change_nothing(sums):
    want_flow, want_displacements = OpticalFlow(FPS).push(sums, POSITIONS)
    optical_flow = OpticalFlow(FPS)
    batches = [optical_flow.push(batch, POSITIONS) for batch in np.split(sums, [3, 4])]
    np.testing.assert_array_equal(np.concatenate([flow for flow, _ in batches]), want_flow)
    np.testing.assert_array_equal(np.concatenate([displacements for _, displacements in batches]), want_displacements)
