"""gpux.yml: its schema, diagnostics and edits."""
