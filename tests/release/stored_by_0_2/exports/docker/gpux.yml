name: classify
model:
  source: ./model.onnx
task: classify
outputs:
  logits: {labels: [NEG, POS]}
runtime:
  gpu: {backend: cpu, threads: 1, streams: 2, io: host}
serving:
  batch_size: 8
  batching: padded
  batch_tokens: 256
postprocessing: {output: logits, activation: sigmoid}
benchmark:
preprocessing:
  tokenizer: ./tokenizer.json
metadata:
  exported: '2026-12-31'
