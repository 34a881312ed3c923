# kth without jitter or tuned settings. An output folder that was begun so goes on so.
data: kth
context: 10
horizon: 10
methods: [persistence, cpl-base, cpl-full, cpl-full-adapt, cpl-plus, joint]
budgets:
  fast:
    training: {mirror: true}
  paper:
    svg: {latent_size: 24, kl_weight: 1.0e-6}
