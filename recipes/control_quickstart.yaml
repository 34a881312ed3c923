# The built-in control stream: in each of four labs, keep the hand on the puck. It needs no simulator.
kind: control
data: pushers
methods: [dreamer, cpl-full, single]
environment:
  action_repeat: 2
  together: 10
experience:
  discount: 0.8
budgets:
  fast: &small
    frame_size: 16
    generator.latent_size: 6
    experience.steps: 8400
    cpl.every: 1
    curl.steps_per_update: 4
    evaluation.episodes: 30
    dreamer:
      first_updates: 200
      steps_per_update: 6
      batch_size: 32
      length: 5
      depth: 32
      memory_size: 64
      latent_size: 12
      hidden: 96
      units: 96
      horizon: 3
      start_every: 1
      value_unit: 2
      cool_down: 0.5
      world_learning_rate: 0.008
      reward_weight: 60
      frame_weight: 48
      entropy_weight: 0.03
      actor_learning_rate: 0.001
      critic_learning_rate: 0.001
  smoke:
    environment.together: 2
  demo:
    <<: *small
    experience.steps: 3600
  paper:
    dreamer.length: 12
