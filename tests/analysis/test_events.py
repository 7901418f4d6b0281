"""Matching found events to true ones."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fleeting.analysis.events import MIN_OVERLAP, Span, match_by_overlap, overlap

SPAN = st.builds(lambda start, length: Span(start, start + length), st.floats(0, 9), st.floats(0.1, 3))


@given(st.lists(SPAN, max_size=12), st.lists(SPAN, max_size=12))
def test_matching_leaves_no_pair_that_overlaps_enough(truth, found):
    pairs = match_by_overlap(truth, found)
    assert len(set(pairs.values())) == len(pairs)
    for i, j in np.ndindex(len(truth), len(found)):
        overlaps_enough = overlap(truth[i], found[j]) >= MIN_OVERLAP
        if pairs.get(i) == j:
            assert overlaps_enough
        if overlaps_enough:
            assert i in pairs or j in pairs.values()
