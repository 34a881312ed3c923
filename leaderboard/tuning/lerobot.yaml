# Where the robot board's tuning starts: the whole stream at full size, without what the tuning found.
extends: lerobot
methods: [joint, single, cpl-base, cpl-full, cpl-plus, er]
budgets:
  fast:
    tuned: []
