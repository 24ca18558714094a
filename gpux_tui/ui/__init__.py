"""The workbench. It never imports ONNX Runtime: every session lives in a worker."""
