"""How far a model is from the limit of its machine, by the roofline model."""
