"""The judge, and the evaluators that score a target on the user's data."""
