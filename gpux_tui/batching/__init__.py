"""Running several rows at once without changing any answer."""
