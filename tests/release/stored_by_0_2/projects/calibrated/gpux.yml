name: calibrated
model:
  source: ../tuned/model.onnx
task: classify
runtime:
  gpu: {backend: cpu, variant: int4-gptq, block: 16, keep: [b], data: ../tuned/data.csv}
evaluation: {data: ../tuned/data.csv, max_drop: 5%}
