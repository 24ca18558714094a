"""The measured causes of a difference in time between two targets."""
