"""Frames: the chunk type, cameras, the ring buffer, recordings and file readers."""
