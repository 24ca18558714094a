name: small
model:
  source: ./small.onnx
