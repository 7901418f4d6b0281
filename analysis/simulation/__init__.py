"""The simulator, which makes labelled video by moving the skin of real faces.

`script` draws what a face does and when, and `muscles` says how each action unit moves the skin. `animation` turns a
script into motion for every frame. `render` applies that to a `portrait`, redraws its `eyes`, adds any `occluders`, and
records it with the camera of a `rig`. `overlay` instead adds scripted movements to a real video.

The same seed must give the same video, so the order of the random draws is part of this package's behaviour.
"""
