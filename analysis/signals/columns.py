"""The names and the order of the signals.

The pipeline gives *raw* signals, which are causal and are measured from an average resting face. `neutral` turns them
into the columns that users see, which are measured from the person's own neutral face.
"""

SIGNAL_UNITS = (1, 2, 4, 5, 6, 7, 9, 10, 12, 14, 15, 17, 18, 20, 24, 25, 26)
SIDED_UNITS = (1, 2, 4, 5, 6, 7, 9, 10, 12, 14, 15, 20)
SIDE_NAMES = ("right", "left")  # the person's own, in the order of `geometry.RIGHT` and `geometry.LEFT`
DEFAULT_EYE_DISTANCE_MM = 63.0  # the adult mean, which raw signals assume

UNIT_COLUMNS = tuple(f"au{unit:02d}_mm" for unit in SIGNAL_UNITS)
SIDE_COLUMNS = tuple(f"au{unit:02d}_{side}_mm" for unit in SIDED_UNITS for side in SIDE_NAMES)
OPENNESS_COLUMNS = tuple(f"eye_{side}_open_mm" for side in SIDE_NAMES)
GAZE_COLUMNS = ("gaze_yaw_deg", "gaze_pitch_deg")
SIGNAL_COLUMNS = (*UNIT_COLUMNS, *SIDE_COLUMNS, *OPENNESS_COLUMNS, *GAZE_COLUMNS, "speaking")

# A row of raw signals begins with SIGNAL_COLUMNS. These are its parts.
UNITS = slice(0, len(UNIT_COLUMNS))
MOVEMENTS = slice(0, UNITS.stop + len(SIDE_COLUMNS))  # the units and their sides, which have a neutral level
OPENNESS = slice(MOVEMENTS.stop, MOVEMENTS.stop + len(OPENNESS_COLUMNS))
GAZE = slice(OPENNESS.stop, OPENNESS.stop + len(GAZE_COLUMNS))
LENGTHS = slice(0, OPENNESS.stop)  # all that is in millimetres
SPEAKING = GAZE.stop
# Two more values follow, which serve only to find the neutral face.
EXPRESSIVENESS = SPEAKING + 1  # how unlike a resting face the landmarks are, as a squared Mahalanobis distance
REFERENCE = SPEAKING + 2  # the frame at which this face was first seen. It changes when another face is chosen
RAW_SIZE = SPEAKING + 3
