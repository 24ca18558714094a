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
    variant: fp16
evaluation:
  data: ./data.csv
  max_drop: 1%
