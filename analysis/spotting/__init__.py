"""The sliding-window classifier, and the timing of what it finds."""
