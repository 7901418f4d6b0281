"""Self-contained HTML reports: one for each results folder, and one for each evaluation of a model."""
