"""Output tensors as summaries, JSON and files."""
