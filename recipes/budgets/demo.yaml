# The quickstart's: the fast models on frames of half the size.
extends: fast
frame_size: 32
training:
  steps: 100
  batch_size: 8
  learning_rate: 0.006
