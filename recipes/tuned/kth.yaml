# By model and strategy, for KTH at `fast`. leaderboard/tuning has the trials.
cpl-base:
  finetune: {training.learning_rate: 0.0057}
  joint: {training.learning_rate: 0.0028}
  ewc: {ewc.weight: 55000}
  si: {si.weight: 10}
  er: {training.learning_rate: 0.0028}
  der++: {der.alpha: 0.095, training.learning_rate: 0.0057}
  rehearsal: {replay.every: 1, training.learning_rate: 0.002}
  clip-replay: {openings: {frames: 10, latent_size: 32, steps: 1200, noise: 2}}
  meta-replay: {meta_replay.gain: 0.028, training.learning_rate: 0.0057, evaluation.inference: weighted}
  packnet: {packnet.prune_at: 0.8, evaluation.inference: weighted}
  lora: {lora.rate: 5.5, evaluation.inference: weighted}
mixture:
  replay: {training.learning_rate: 0.0057}
  clip-replay: {openings: {frames: 10, latent_size: 32, steps: 1200, noise: 1.4}, adaptation.learning_rate: 0.0001}
predrnn:
  finetune: {training.learning_rate: 0.011}
  ewc: {ewc.weight: 1000, training.learning_rate: 0.008}
  lwf: {lwf.weight: 10000}
svg:
  finetune: {training.learning_rate: 0.023}
phydnet:
  finetune: {training.learning_rate: 0.0005}
