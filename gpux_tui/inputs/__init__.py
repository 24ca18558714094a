"""From text, images and arrays to the tensors that a model takes."""
