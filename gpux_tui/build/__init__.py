"""Builds, and the test cases that travel with a project."""
