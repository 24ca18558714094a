"""From text to token tensors."""
