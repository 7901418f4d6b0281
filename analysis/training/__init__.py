"""Fits the sliding-window classifier to simulated video."""
