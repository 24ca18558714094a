name: shrunk
model:
  source: ./model.onnx
task: generate
generation: {chat_template: ./chat_template.jinja, context: 280}
runtime:
  gpu:
    backend: cpu
    threads: 1
preprocessing:
  tokenizer: ./tokenizer.json
metadata:
  exported: '2026-12-31'
