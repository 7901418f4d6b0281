"""Readers for video files, image stacks and recordings, and the writers of video."""
