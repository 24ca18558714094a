"""The sizes of a model's dimensions, and the shape of every value at those sizes."""
