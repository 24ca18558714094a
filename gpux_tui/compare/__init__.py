"""Whether two sets of tensors are the same answer, and the scores of a target on data."""
