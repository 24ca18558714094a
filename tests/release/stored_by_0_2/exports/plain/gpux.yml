name: tuned
model:
  source: ./model.onnx
task: classify
serving:
  batch_size: 4
  batching: equal  # whatever the variant
runtime:
  gpu:
    backend: cpu
metadata:
  exported: '2026-12-31'
