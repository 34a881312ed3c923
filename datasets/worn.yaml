title: Twenty worn labs
credit: cplvid
terms: Simulated on your machine.
source: cplvid's built-in simulator
files: {}
# In training order, each with the frames between the starts of its test clips.
tasks:
  worn01: 12
  worn02: 12
  worn03: 12
  worn04: 12
  worn05: 12
  worn06: 12
  worn07: 12
  worn08: 12
  worn09: 12
  worn10: 12
  worn11: 12
  worn12: 12
  worn13: 12
  worn14: 12
  worn15: 12
  worn16: 12
  worn17: 12
  worn18: 12
  worn19: 12
  worn20: 12
split: Each lab has 4 training and 24 test episodes of 24 frames.
