"""The settings that a Hugging Face checkpoint keeps beside its weights."""
