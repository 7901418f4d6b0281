"""Reads labelled corpora in the layouts in which they are distributed. Start at `detect.load_corpus`."""
