"""The only code that loads and runs models, or a task file.

A worker runs this package under another environment's Python (3.10+), so it uses relative imports
and nothing but the standard library, NumPy and each backend's own runtime.
"""
