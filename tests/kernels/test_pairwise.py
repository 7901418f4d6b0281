import numpy as np
import pytest

from fleeting.kernels import pairwise
from fleeting.kernels.pairwise import compare_histograms
from tests.kernels.host_cuda import HostCuda


@pytest.fixture
def histograms():
    rng = np.random.default_rng(1)
    return rng.random((9, 1100), np.float32), rng.random((2, 1100), np.float32)


def test_comparing_matches_numpy(backend, histograms):
    a, b = histograms
    got = compare_histograms(backend, backend.xp.asarray(a), backend.xp.asarray(b))
    np.testing.assert_allclose(got, [a @ b.T, np.minimum(a[:, None], b).sum(-1)], rtol=1e-5)


@pytest.mark.parametrize(("max_pairs", "max_rows"), [(4, 256), (8, 2)])
def test_working_in_pieces_changes_no_bit(backend, histograms, monkeypatch, max_pairs, max_rows):
    rows = backend.xp.asarray(histograms[0][:5])
    at_once = compare_histograms(backend, rows, rows)
    monkeypatch.setattr(pairwise, "MAX_PAIRS", max_pairs)
    monkeypatch.setattr(pairwise, "MAX_ROWS", max_rows)
    np.testing.assert_array_equal(compare_histograms(backend, rows, rows), at_once)


@pytest.mark.parametrize(("clips", "length"), [(600, 59), (400, 100_000)])
def test_no_launch_is_large_or_long(clips, length):
    launched_pairs = []

    class CountingCuda(HostCuda):
        def launch(self, function, grid, warps, out, rows, others):
            assert out.nbytes <= 32 << 20
            assert len(others) * rows.size <= 1 << 30
            launched_pairs.append(len(rows) * len(others))

    histograms = np.broadcast_to(np.float32(0), (clips, length))
    compare_histograms(CountingCuda(), histograms, histograms)
    assert sum(launched_pairs) == clips**2
