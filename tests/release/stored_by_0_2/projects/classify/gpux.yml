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
evaluation:
  data: reviews.csv
  columns: {text: sentence, label: stars}
  labels: {liked: POS, disliked: NEG}
  labels_are: names
  max_drop: 2%
  min_agreement: 97%
  max_kl: 0.03
  limit: 32
benchmark:
  data: reviews.csv
