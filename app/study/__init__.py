"""Studies: many inputs analyzed at once, and the tables that summarize them."""
