"""Trains and evaluates methods on a corpus."""
