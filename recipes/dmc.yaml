# The paper's Table 1: a walker on the flat, uphill, downhill, and with no right foot.
kind: control
data: dmc
tasks: [walk, uphill, downhill, nofoot]
methods: [dreamer, curl, dreamer-ewc, curl-ewc, cpl-full, joint, single]
budgets:
  paper:
    dreamer: {reward_weight: 2, gru_norm: true}
  fast: &small
    environment: {action_repeat: 4, together: 4, coarse_shapes: true}
    experience.reward_scale: 0.5
    dreamer:
      steps_per_update: 10
      start_every: 3
      target_every: 5
      cool_down: 0.3
      actor_learning_rate: 0.0006
      critic_learning_rate: 0.0006
  demo: *small
