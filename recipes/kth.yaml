# Six human actions, 10 frames to 10.
data: kth
context: 10
horizon: 10
methods: [persistence, cpl-base, cpl-full, cpl-full-adapt, cpl-clips, cpl-plus, joint]
budgets:
  fast:
    training: {mirror: true, jitter: 1}
    tuned: kth
  gpu:
    training: {mirror: true, jitter: 1}
  paper:
    svg: {latent_size: 24, kl_weight: 1.0e-6}
