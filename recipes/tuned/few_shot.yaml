# By model and strategy, for the few-shot streams at `demo`. leaderboard/tuning has the trials, on other labs.
cpl-base:
  experts: {training.learning_rate: 0.003}
  finetune: {training.learning_rate: 0.0015}
  fresh-transfer: {training.learning_rate: 0.012}
  lora: {training.learning_rate: 0.012}
mixture:
  replay: {training.learning_rate: 0.003}
