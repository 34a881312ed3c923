# Where the robot board's tuning starts: the whole stream at full size, without what the tuning found.
extends: lerobot
methods: [joint, single, finetune, action-flow-by-task+replay, cpl-plus, er]
budgets:
  fast:
    tuned: [{methods: [action-flow-by-task+replay], set: {replay.kept_actions: 1}}]
