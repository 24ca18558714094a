"""Inputs as people have them, and outputs summarised, written and compared."""
