name: image
model:
  source: ./model.onnx
task: classify
outputs:
  logits: {labels: [red, green, blue]}
preprocessing:
  resample: nearest
  custom: {shortest_edge: 6, longest_edge: 8, rescale: 0.01, mean: [0.1, 0.2, 0.3], std: [1, 2, 1]}
