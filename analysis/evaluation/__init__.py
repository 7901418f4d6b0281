"""Labelled corpora, cross-validation and scores, for any method."""
