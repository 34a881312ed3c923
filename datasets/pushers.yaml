title: Pushers
credit: cplvid
terms: Simulated on your machine.
source: cplvid's built-in simulator
files: {}
# In training order, each with the frames between the starts of its test clips.
tasks:
  oak: 12
  ice: 12
  felt: 12
  slate: 12
split: Each lab has 160 training and 32 test episodes of 24 frames.
