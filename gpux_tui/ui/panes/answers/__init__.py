"""The targets' answers in the Run pane: predictions, a chat, and an evaluation."""
