"""Frames: the chunk type and the sources that make chunks."""
