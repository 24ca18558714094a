# A small convolutional network that reads one handwritten digit.
# Try: gpux run digits -f example.png
name: digits
version: 1.0.0
description: Reads a handwritten digit from an 8x8 image

model:
  source: ./model.onnx  # relative to this file

inputs:
  image:  # one grey channel, from 0 (paper) to 1 (ink)
    type: float32
    shape: [batch, 1, 8, 8]

outputs:
  logits:
    type: float32
    shape: [batch, 10]
    labels: ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]

runtime:
  gpu:
    backend: auto  # auto takes the first ready provider; see: gpux providers

preprocessing:
  resize: [8, 8]  # width and height, for image files
