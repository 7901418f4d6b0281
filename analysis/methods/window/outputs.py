"""What the classifier says at each tick, and how long after a movement it is asked to say it."""

from itertools import accumulate

from fleeting.analysis.action_units import ACTION_UNITS
from fleeting.analysis.face.regions import REGIONS

_SIZES = (3, 2, 2, 1, len(REGIONS), len(ACTION_UNITS), 2 * 2, 3 * 4)
(
    ENDED,  # by part: a brief movement ended ENDED_S ago
    PEAKED,  # by half of the face: a micro-expression reached its apex PEAKED_S ago
    HELD,  # by half: a long expression is under way
    SPEAKING,
    COVERED,  # by region
    UNITS,  # by action unit: it is part of the movement at hand
    SIDES,  # by half, then side: only that side moved
    AGES,  # by part: the log of AGE_FLOOR_S plus the time since the onset, the apex's start and end, and the offset
    OUTPUTS,
) = accumulate(_SIZES, initial=0)

BRIEF_S = 0.7  # longer than a micro-expression, so that the fitted length settles those near the limit
ENDED_S = (0.13, 0.21)
PEAKED_S = (0.07, 0.15)
LETS_GO_S = 0.2  # HELD and SPEAKING fall this long after the offset
AGE_FLOOR_S = 0.2
