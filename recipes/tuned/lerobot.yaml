# By model and strategy, for the four robots at `fast`. leaderboard/tuning has the trials.
action-flow:
  finetune: {training.learning_rate: 0.011}
  joint: {training.learning_rate: 0.0028}
action-flow-by-task:
  # On a few action sequences, replay would narrow this model to their actions.
  replay: {replay.every: 1, replay.kept_actions: 1}
mixture:
  replay: {replay.every: 2}
