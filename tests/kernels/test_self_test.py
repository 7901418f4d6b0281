"""What the self-test covers, and how small a fault it notices. `test_selection` runs it in a child process."""

import numpy as np
import pytest

from fleeting.kernels.backends.cpu import CpuBackend
from fleeting.kernels.self_test import TOLERANCES, compare_results, compute_results


@pytest.fixture(scope="module")
def expected():
    return compute_results(CpuBackend())


def count_failures(results, expected):
    return sum(not comparison.passed for comparison in compare_results(results, expected))


def test_every_quantity_is_computed_and_repeats(expected):
    assert {quantity for quantity, _ in expected} == set(TOLERANCES)
    assert all(comparison.error == 0 for comparison in compare_results(compute_results(CpuBackend()), expected))


@pytest.mark.parametrize(
    "spoil",
    [lambda result: result * 1.005, lambda result: result * np.nan, lambda result: result[1:], np.zeros_like],
    ids=["half a percent", "NaN", "too short", "zeros"],
)
def test_a_fault_in_any_one_result_is_noticed(expected, spoil):
    for key, result in expected.items():
        assert count_failures(expected | {key: spoil(result)}, expected) == 1, key
