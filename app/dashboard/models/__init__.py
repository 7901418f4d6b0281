"""The dashboard's state and background work. Nothing here imports Qt."""
