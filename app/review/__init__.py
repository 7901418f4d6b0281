"""What the dashboard reads and runs, with no Qt in it."""
