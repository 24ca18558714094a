name: shared
model:
  source: ./model.onnx
