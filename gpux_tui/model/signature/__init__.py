"""What a model's inputs and outputs mean, as far as its graph shows."""
