"""Language models: prompts, completions, conversations and the text that judges them."""
