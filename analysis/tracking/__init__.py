"""Finds the face, stabilizes it, and measures its movement frame by frame."""
