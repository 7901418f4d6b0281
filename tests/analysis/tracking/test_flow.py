"""Displacement, ticks and features, on every backend."""

import numpy as np
import pytest

from fleeting.analysis.face.masks import PATCH_EYE_PX
from fleeting.analysis.face.regions import FLOW_POINTS, REGIONS
from fleeting.analysis.tracking.flow import REGION_MEMBERS
from fleeting.analysis.tracking.follower import Follower
from fleeting.kernels.backends.cpu import CpuBackend
from fleeting.kernels.batch import DeviceBatch
from fleeting.kernels.params import BINS, FIT_SIZE
from tests.kernels.conftest import backend  # noqa: F401

FPS, FRAMES = 40, 8  # so that a frame may end one tick, or two
PLACES = np.column_stack([np.random.default_rng(0).normal(0, 0.5, (len(FLOW_POINTS), 3)), np.ones(len(FLOW_POINTS))])


def sums_of(steps_px, rng):
    """Of random textures that move by (frames, sites, 2) steps."""
    x, y = gradients = rng.normal(0, 0.05, (2, *steps_px.shape[:2], 400))
    t = -(np.moveaxis(steps_px, -1, 0)[..., None] * gradients).sum(0) + rng.normal(0, 1e-4, x.shape)
    terms = x * x, x * y, y * y, x * t, y * t, t * t, x, y, t, 0.5 + x
    return np.stack([term.mean(-1) for term in terms], -1)


def followed(backend, steps_px, parts=(FRAMES,), overshoot=0):  # noqa: F811
    rng = np.random.default_rng(1)
    queue = backend.queue()
    fits = np.array([90, 2, 9, 300, -2, 90, 5, 200, 1, 0]) + rng.normal(0, 0.2, (FRAMES, FIT_SIZE))
    arrays = fits, rng.random((FRAMES, len(REGIONS), BINS)) / 100, sums_of(steps_px, rng)
    follower = Follower(backend, queue, FPS)
    times_s = 7 + np.arange(FRAMES) / FPS
    results = []
    at = 0
    follower.lay_out(PLACES)
    for count in parts:
        described = DeviceBatch(*(backend.xp.asarray(a[at:].astype(np.float32)) for a in arrays), None, at)
        follower.start(described, times_s[at:][: count + overshoot])
        queue.wait()
        if overshoot:
            follower.redo(described, times_s[at:][:count])
        sites, displacements, ticked = follower.result()
        results.append((sites, displacements, ticked.ticks, ticked.features))
        at += count
    return [*map(np.concatenate, zip(*results, strict=True)), ticked.go_on(ticked.ticks[-1:])]


@pytest.fixture(scope="module")
def steps_px():
    """The head shifts and turns, and one region moves down."""
    steps = np.tile(PLACES @ [[0.05, 0], [0, 0.04], [0.03, 0], [0.1, -0.05]], (FRAMES, 1, 1))
    steps[:, REGION_MEMBERS[1], 1] += 0.3
    return steps


def test_the_heads_motion_is_taken_out(steps_px):
    displacements_px = followed(CpuBackend(), steps_px)[1][-1] * PATCH_EYE_PX
    assert displacements_px[1] == pytest.approx([0, 0.3 * FRAMES], abs=0.25)
    assert np.abs(np.delete(displacements_px, 1, 0)).max() < 0.15


def test_every_backend_follows_as_the_cpu_does(backend, steps_px):  # noqa: F811
    for got, want in zip(followed(backend, steps_px, (5, 1, 2)), followed(CpuBackend(), steps_px), strict=True):
        np.testing.assert_allclose(got, want, rtol=2e-3, atol=1e-3 * np.abs(want).max())


def test_frames_that_are_taken_back_leave_no_trace(steps_px):
    for got, want in zip(followed(CpuBackend(), steps_px, (3, 1, 4), 2), followed(CpuBackend(), steps_px), strict=True):
        np.testing.assert_array_equal(got, want)
