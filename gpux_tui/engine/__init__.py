"""The only code that opens ONNX Runtime sessions.

A worker runs this package under another environment's Python (3.10+, ONNX Runtime 1.20+), so it
uses relative imports and nothing but the standard library, NumPy and ONNX Runtime.
"""
