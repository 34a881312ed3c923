# By model and strategy, for the few-shot streams at `demo`. leaderboard/tuning has the trials, on other labs.
cpl-base:
  experts: {training.learning_rate: 0.003}
  # No rate beats persistence. At 0.012 and above the model is wrecked and copies the last frame.
  finetune: {training.learning_rate: 0.003}
  fresh-transfer: {training.learning_rate: 0.012}
  lora: {training.learning_rate: 0.012}
mixture:
  replay: {training.learning_rate: 0.003}
