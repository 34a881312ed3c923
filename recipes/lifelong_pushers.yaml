# lifelong.yaml on the four built-in labs, with no download.
extends: quickstart
budget: fast
methods: [persistence, cpl-base, er, der++, cpl-plus, joint]
schedule: {rounds: 2, uneven: 0.5, boundaries: hidden}
training: {schedule: constant, learning_rate: 0.002}
probes: {points: 10, clips: 16}
budgets:
  fast:
    # As much as cpl-plus keeps after four labs.
    er: {bytes: 520000}
    der: {bytes: 520000}
