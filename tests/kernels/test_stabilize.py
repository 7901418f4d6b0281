import numpy as np
import pytest
from scipy import ndimage

from fleeting.kernels import reference
from fleeting.kernels.backends.cpu import CpuBackend
from fleeting.kernels.params import FIT_SIZE, GAIN, MISMATCH, HeadModel
from fleeting.kernels.stabilize import Stabilizer

POSE = np.array([[16, 0, 0, 30], [0, 16, 0, 34]], np.float32)


def make_head(halvings=0, size=(48, 32), key_frames=2):
    rows, columns = np.indices(size)
    depth = 1 - ((columns / size[1] - 0.5) ** 2 + (rows / size[0] - 0.5) ** 2) * 3
    weights = np.pad(np.ones((size[0] // 2 - 2, size[1] // 2 - 2), np.float32), 1)
    origin = (size[1] - 1) / 2, (size[0] - 1) / 2
    return HeadModel(
        depth=depth.astype(np.float32),
        weights=weights,
        origin=origin,
        eye_px=size[1] / 2,
        halvings=halvings,
        key_period=key_frames,
        tolerances=(1.0, 0.3, 0.2),
    )


def texture(shape, blur, seed=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), blur)
    return 120 + 25 * noise / noise.std()


def shifted(image, shifts):
    return np.array([ndimage.shift(image, shift, mode="nearest") for shift in shifts]).round().astype(np.uint8)


def stabilize(backend, frames, head, pose):
    """Return the patches and the fits. The frames go in batches of a size that no key frame period divides."""
    patches = backend.xp.full((len(frames), *head.depth.shape), np.nan, np.float32)
    fits = backend.xp.empty((len(frames), FIT_SIZE), np.float32)
    stabilizer = Stabilizer(backend, head, pose, 1 / 255)
    frames = backend.xp.asarray(frames)
    for start in range(0, len(frames), 99):
        batch = slice(start, start + 99)
        stabilizer(frames[batch], patches[batch], fits[batch])
    return backend.to_host(patches), backend.to_host(fits)


@pytest.mark.parametrize("halvings", [0, 1, 2])
def test_matches_the_reference(backend, halvings):
    zoom = 2**halvings
    frames = shifted(texture((69 * zoom, 61 * zoom), 2 * zoom), np.outer(range(4), (0.3 * zoom, -0.2 * zoom)))
    patches, fits = stabilize(backend, frames, make_head(halvings), POSE * zoom)
    want_patches, want_poses = reference.stabilize(frames, make_head(halvings), POSE.astype(float) * zoom, 1 / 255)
    np.testing.assert_allclose(fits[:, :GAIN], want_poses.reshape(-1, 8), atol=2e-3)
    np.testing.assert_allclose(patches, want_patches, atol=1e-4)


FULL_HEAD = make_head(size=(176, 128), key_frames=8)
FULL_POSE = np.array([[100, 0, 0, 160], [0, 100, 0, 200]], np.float32)


def test_follows_a_moving_flickering_face_to_a_tenth_of_a_pixel():
    rng = np.random.default_rng(1)
    t = np.arange(60)
    path = np.stack([4 * np.sin(t / 15), 6 * np.sin(t / 11)], axis=1)
    frames = shifted(texture((400, 320), 4), path) * (1 + 0.05 * np.sin(t * 3.8))[:, None, None]
    patches, fits = stabilize(
        CpuBackend(), (frames + rng.normal(0, 3, frames.shape)).astype(np.uint8), FULL_HEAD, FULL_POSE
    )
    middle = fits[:, :GAIN].reshape(-1, 2, 4) @ (0, 0, 0.6, 1)
    assert np.abs(middle - middle[0] - path[:, ::-1]).max() < 0.1
    assert np.ptp(patches.mean((1, 2))) < 0.002


def test_a_moving_part_does_not_drag_the_whole():
    frames = shifted(texture((400, 320), 4), np.outer(range(9), (0.4, 0)))
    frames[:, 130:] = frames[0, 130:]
    frames[:, :, 160:] = frames[0, :, 160:]
    _, fits = stabilize(CpuBackend(), frames, FULL_HEAD, FULL_POSE)
    assert np.abs((fits[-1, :GAIN] - fits[0, :GAIN]).reshape(2, 4) @ (0, 0, 0.6, 1)).max() < 0.2  # of 3.2 px


@pytest.mark.parametrize("cut_to", [texture((400, 320), 4, seed=5), np.zeros((400, 320))])
def test_a_cut_shows_in_the_mismatch(cut_to):
    frames = np.array([texture((400, 320), 4)] * 3 + [cut_to] * 300).astype(np.uint8)
    patches, fits = stabilize(CpuBackend(), frames, FULL_HEAD, FULL_POSE)
    assert fits[2, MISMATCH] < 0.01
    assert fits[3, MISMATCH] > 0.8
    assert np.isfinite(patches).all()


def test_a_pose_outside_the_frame_reads_only_the_frame():
    frames = shifted(texture((64, 64), 2), [(0, 0)] * 3)
    for shift in -5000, 5000:
        patches, _ = stabilize(CpuBackend(), frames, make_head(), POSE + np.float32([0, 0, 0, shift]))
        assert np.ptp(patches) < 1e-3  # the nearest corner, repeated
        assert 0.3 < patches.mean() < 0.7
