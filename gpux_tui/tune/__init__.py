"""Getting a model in, and searching for the fastest way to run it."""
