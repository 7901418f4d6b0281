"""Labelled video made by moving the skin of real faces."""
