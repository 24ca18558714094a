# A tiny model in the shape of Whisper, for a language in which each word is a tone.
# Try: gpux predict tones example.flac
name: tones
version: 1.0.0
description: Transcribes tones as the names of animals
task: transcribe

model:
  source: ./encoder.onnx  # relative to this file
  decoder: ./decoder.onnx

runtime:
  gpu:
    backend: auto  # auto is the first ready provider

preprocessing:
  audio:
    mel_bands: 80
    window_seconds: 6  # A longer recording is cut at its pauses.

transcription:
  tokenizer: ./tokenizer.json

evaluation:  # recordings, and what is said in each
  data: ./transcripts.csv

benchmark:
  data: ./transcripts.csv
