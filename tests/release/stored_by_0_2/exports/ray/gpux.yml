name: embed
model:
  source: ./model.onnx
task: embed
serving: {batch_size: 4, batching: trial}
postprocessing: {output: last_hidden_state, pooling: max, normalize: true}
runtime:
  gpu:
    backend: auto
preprocessing:
  tokenizer: ./tokenizer.json
metadata:
  exported: '2026-12-31'
