# A tiny detector of red, green and blue boxes.
# Try: gpux predict shapes example.png
name: shapes
version: 1.0.0
description: Finds red, green and blue boxes in an image
task: detect

model:
  source: ./model.onnx  # relative to this file

runtime:
  gpu:
    backend: auto  # auto is the first ready provider

preprocessing:
  resize: [160, 160]  # width and height
  letterbox: true

postprocessing:
  layout: yolov8  # how the output holds boxes
  labels: [red, green, blue]
  score_threshold: 0.25

evaluation:  # YOLO's folders, or COCO's JSON
  data: ./data.yaml

benchmark:
  input: ./example.png

inputs:
  images:
    type: float32
    shape: [batch, 3, 160, 160]
