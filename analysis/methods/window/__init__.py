"""The default method: a temporal convolutional network over a sliding window."""
