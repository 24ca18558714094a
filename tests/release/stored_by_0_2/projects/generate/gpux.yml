name: generate
model:
  source: ./model.onnx
task: generate
generation:
  max_tokens: 12
  temperature: 0.7
  top_p: 0.9
  top_k: 20
  seed: 7
  stop: [THE END]
  system: Be brief.
  chat_template: chat.jinja
  context: 280
  end_tokens: [287]
serving: {cache_memory: 64MB}
