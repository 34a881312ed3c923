title: Six labs to tune on
credit: cplvid
terms: Simulated on your machine.
source: cplvid's built-in simulator
files: {}
# In training order, each with the frames between the starts of its test clips.
tasks:
  lab101: 12
  lab102: 12
  lab103: 12
  lab104: 12
  lab105: 12
  lab106: 12
split: Each lab has 4 training, 24 validation and 6 test episodes of 24 frames.
