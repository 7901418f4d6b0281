"""The layout of the network's outputs at one time step, and how long after a movement each is trained to respond.

The parts of the face are UPPER_FACE, LOWER_FACE and EYELIDS. The halves are the first two.
"""

from fleeting.analysis.action_units import ACTION_UNITS
from fleeting.analysis.face.regions import REGIONS

# Where each group of outputs begins. All but AGES are logits.
ENDED = 0  # by part: a brief movement ended ENDED_S ago
PEAKED = ENDED + 3  # by half: a micro-expression reached its apex PEAKED_S ago
HELD = PEAKED + 2  # by half: a long expression is under way
SPEAKING = HELD + 2
COVERED = SPEAKING + 1  # by region: something hides it
UNITS = COVERED + len(REGIONS)  # by action unit: it is part of the current movement
SIDES = UNITS + len(ACTION_UNITS)  # by half, then by side: only that side moved
# By part, then by boundary (the onset, the start and end of the apex, and the offset): the log of AGE_FLOOR_S plus the
# seconds since that boundary.
AGES = SIDES + 2 * 2
OUTPUTS = AGES + 3 * 4

# The longest brief movement. It is longer than a micro-expression, so the fitted length decides those near the limit.
MAX_BRIEF_S = 0.7
ENDED_S = (0.13, 0.21)  # from and to
PEAKED_S = (0.07, 0.15)
RELEASE_DELAY_S = 0.2  # HELD and SPEAKING fall this long after the offset
AGE_FLOOR_S = 0.2
