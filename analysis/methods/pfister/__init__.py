"""The method of Pfister et al. 2011: temporal interpolation, LBP-TOP, and kernel machines or a forest."""
