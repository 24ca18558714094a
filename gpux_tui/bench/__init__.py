"""Measuring: races between targets, stored results, and where the time and the error arise."""
