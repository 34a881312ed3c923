# Checks the plumbing in a minute or two. Its scores say nothing about the methods.
extends: fast
mixture:
  hidden: 8
generator:
  widths: [8]
training:
  steps: 6
  batch_size: 2
evaluation:
  max_clips: 64
adaptation:
  steps: 1
