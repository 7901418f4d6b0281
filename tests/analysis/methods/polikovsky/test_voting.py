"""Sections and their votes, against the paper's own figures."""

import numpy as np
import pytest

from fleeting.analysis.events import Phase
from fleeting.analysis.methods.polikovsky.voting import SectionFinder, vote

NEUTRAL, ONSET, APEX, OFFSET = Phase


def test_the_vote_gives_figure_9s_totals():
    """The figure prints 7 for AU45, whose own sum, 1 x 2 + 4, is 6."""
    runs = [(0, NEUTRAL, 1), (4, ONSET, 5), (4, APEX, 1), (7, APEX, 5), (45, APEX, 4), (45, OFFSET, 1), (4, OFFSET, 4)]
    tags, phases, lengths = np.array(runs).T
    totals = vote(tags.repeat(lengths), phases.repeat(lengths), 46)
    assert {tag: total for tag, total in enumerate(totals) if total} == {4: 19, 7: 5, 45: 6}


def find_sections(runs, chunk_size=1000):
    """Return the complete sections of one region at 200 fps, from runs of (phase, number of frames)."""
    run_phases, lengths = np.array(runs).T
    phases = np.repeat(run_phases, lengths)[:, None]
    tags = np.zeros_like(phases)
    times_s = np.arange(len(phases)) / 200
    finder = SectionFinder(np.ones(1))
    reports = []
    for start in range(0, len(times_s), chunk_size):
        chunk = slice(start, start + chunk_size)
        reports += finder.push(times_s[chunk], tags[chunk], phases[chunk])
    reports += finder.finish()
    return [section for section, complete in reports if complete]


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_a_section_bridges_a_still_apex_and_times_its_phases(chunk_size):
    """The lengths are those of section 5.4."""
    (section,) = find_sections(
        [(NEUTRAL, 20), (ONSET, 29), (APEX, 8), (NEUTRAL, 6), (APEX, 9), (OFFSET, 25), (NEUTRAL, 40)], chunk_size
    )
    np.testing.assert_allclose(np.diff(section.boundaries_s(200)), [0.145, 0.115, 0.125])
    assert section.confidence(200) > 0.9


def test_several_apexes_make_one_section_and_a_blip_makes_no_event():
    twice = [(ONSET, 10), (APEX, 10)] * 2 + [(OFFSET, 10)]
    first, blip = find_sections([*twice, (NEUTRAL, 50), (APEX, 30), (NEUTRAL, 30), (ONSET, 3), (NEUTRAL, 30)])
    assert (len(first.times_s), first.confidence(200), blip.confidence(200)) == (50, 1, 0)
