name: embed
model:
  source: ./model.onnx
task: embed
serving: {batch_size: 4, batching: trial}
postprocessing: {output: last_hidden_state, pooling: max, normalize: true}
evaluation: {data: pairs.csv}
