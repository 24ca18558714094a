"""A project as it was tuned, written for use on another machine."""
