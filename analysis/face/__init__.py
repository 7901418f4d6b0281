"""Finding a face, following one person, and placing regions on them."""
