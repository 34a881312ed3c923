title: Twenty labs of four episodes
credit: cplvid
terms: Simulated on your machine.
source: cplvid's built-in simulator
files: {}
# In training order, each with the frames between the starts of its test clips.
tasks:
  lab01: 12
  lab02: 12
  lab03: 12
  lab04: 12
  lab05: 12
  lab06: 12
  lab07: 12
  lab08: 12
  lab09: 12
  lab10: 12
  lab11: 12
  lab12: 12
  lab13: 12
  lab14: 12
  lab15: 12
  lab16: 12
  lab17: 12
  lab18: 12
  lab19: 12
  lab20: 12
split: Each lab has 4 training and 24 test episodes of 24 frames.
