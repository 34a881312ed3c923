title: Walker
credit: The DeepMind Control Suite (Tassa et al., 2018), with the variants of Zhang et al.
terms: Simulated on your machine. dm_control and MuJoCo are under the Apache License 2.0.
source: https://github.com/google-deepmind/dm_control
files: {}
# In training order, each with the frames between the starts of its test clips.
tasks:
  walk: 12
  uphill: 12
  downhill: 12
  nofoot: 12
split: By default each task has 80 training and 16 test episodes of 48 frames, under random actions.
