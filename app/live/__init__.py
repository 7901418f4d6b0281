"""A live session: its threads, its checks, and its links to other programs."""
