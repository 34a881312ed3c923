# As few_shot, but the labs look alike. Only the motion in a context tells them apart, so it has four frames.
extends: few_shot
data: worn
context: 4
horizon: 4
appearance: {weight: 0}
evaluation: {backtests: 1}
