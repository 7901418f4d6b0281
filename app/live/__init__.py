"""Live sessions: recording a camera and analyzing it at once. Start reading at `controller`."""
