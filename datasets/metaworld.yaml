title: Meta-World
credit: Meta-World (Yu et al., 2019), as the Farama Foundation maintains it
terms: Simulated on your machine. Meta-World is under the MIT License, and MuJoCo under the Apache License 2.0.
source: https://github.com/Farama-Foundation/Metaworld
files: {}
# In training order, each with the frames between the starts of its test clips.
tasks:
  window-open: 12
  button-press: 12
  hammer: 12
  assembly: 12
split: By default each task has 80 training and 16 test episodes of 48 frames, under its scripted policy with noise.
