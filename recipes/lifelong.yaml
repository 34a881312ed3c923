# The robots, each met twice, with no word of when one gives way to the next.
extends: lerobot
methods: [persistence, finetune, er, der++, cpl-plus, joint]
schedule: {rounds: 2, uneven: 0.5, boundaries: hidden}
training: {schedule: constant, learning_rate: 0.002}  # a stream with no end in sight cannot anneal
probes: {points: 10, clips: 16}
budgets:
  fast:
    tuned: []  # those of lerobot.yaml were found with boundaries
    # As much as cpl-plus keeps after four robots.
    er: {bytes: 1400000}
    der: {bytes: 1400000}
