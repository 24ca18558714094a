"""Other forms of a model, made with ONNX Runtime's own tools and cached by content."""
