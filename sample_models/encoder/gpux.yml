# A two-layer BERT-style encoder. Its weights are random, so the embedding means nothing.
# Try: gpux bench encoder --dim sequence=16,64,256
name: encoder
version: 1.0.0
description: A small transformer encoder with random weights

model:
  source: ./model.onnx  # relative to this file

runtime:
  gpu:
    backend: auto  # auto is the first ready provider

benchmark:
  targets:  # remove to race every ready provider
    - cpu
    - cpu:threads=1
    - cpu:optimize=none
  dims:  # sizes for the dynamic dimensions
    batch: 1
    sequence: 64

inputs:
  input_ids:  # below 512, and at most 256 to a sequence
    type: int64
    shape: [batch, sequence]
  attention_mask:  # 1 for a token, 0 for padding
    type: int64
    shape: [batch, sequence]

outputs:
  embedding:  # the mean over the tokens that are not padding
    type: float32
    shape: [batch, 96]
