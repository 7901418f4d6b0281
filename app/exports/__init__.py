"""Writes results in the formats of other tools, and reads ELAN files back as reviews."""
