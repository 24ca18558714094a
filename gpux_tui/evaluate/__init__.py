"""How right each target is, on the user's own data."""
