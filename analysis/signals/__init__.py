"""Continuous action-unit signals in millimetres, with eye openness and gaze."""
