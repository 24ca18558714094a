"""The parts of the task `transcribe`: each kind of speech model, and long recordings."""
