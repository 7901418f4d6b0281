"""The geometry of one face: its landmarks, its head pose, and the regions of interest that are placed on it."""
