"""The window. It is the only part that imports Qt."""
