"""Textual widgets that know nothing of ONNX. `python -m gpux_widgets` shows them all."""
