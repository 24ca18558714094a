name: shrunk
model:
  source: ../generate/model.onnx
task: generate
generation: {chat_template: ../generate/chat.jinja, context: 280}
runtime:
  gpu:
    backend: cpu
    variant: int4-gptq
    data: ../generate/story.txt
    threads: 1
evaluation:
  data: ../generate/story.txt
  max_kl: 0.05
  limit: 8
