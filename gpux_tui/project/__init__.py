"""A model with its config: finding one by name, opening it and watching it."""
