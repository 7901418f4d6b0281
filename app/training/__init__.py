"""Trains and evaluates methods on a corpus.

`api` has the public `train` and `evaluate`. They check their arguments into a `request`, which `run` carries out: it
loads the `corpus`, takes each method through an `experiment`, and writes the files. The work on each video, which
worker processes share, is in `videos`.
"""

import logging

# Without a handler, Python would print warnings to stderr for a caller who has not set up logging.
logging.getLogger(__name__).addHandler(logging.NullHandler())
