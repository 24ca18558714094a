# A small network that reads a handwritten digit.
# Try: gpux predict digits example.png
name: digits
version: 1.0.0
description: Reads a handwritten digit from an 8x8 image
task: classify

model:
  source: ./model.onnx  # relative to this file

runtime:
  gpu:
    backend: auto  # auto is the first ready provider

evaluation:  # what "right" means
  data: ./digits.csv
  max_drop: 1%  # one point of accuracy

benchmark:
  targets:  # remove to race every ready provider
    - cpu
    - cpu:threads=1
    - cpu:variant=int8

preprocessing:
  resize: [8, 8]  # width and height, for image files

inputs:
  image:  # one grey channel, from 0 (paper) to 1 (ink)
    type: float32
    shape: [batch, 1, 8, 8]

outputs:
  logits:
    type: float32
    shape: [batch, 10]
    labels: ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]
