name: score
model:
  source: ./model.onnx
task: score
serving: {batch_size: 4, batching: equal}
postprocessing: {activation: sigmoid}
evaluation: {data: pairs.csv, max_drop: 0.02}
