# Real robots, as `cplvid prepare lerobot` wrote them: 2 frames and 11 actions to 10 frames, at 5 fps.
data: lerobot
context: 2
horizon: 10
actions: true
methods: [persistence, fade, cpl-base, cpl-full, cpl-plus, joint, single]
evaluation:
  metrics: [moving_psnr, moving_share, action_use, moving_action_use]
budgets:
  smoke: &small
    world_model: action-flow
    standardise_actions: true
    appearance: {weight: 0.25}
    generator: {frames_per_clip: 1}
    replay: {kept_actions: 1}  # on a few sequences, replay would narrow the model to their actions
    speed: {clips_per_pass: 12}
  demo: *small
  fast:
    <<: *small
    training: {steps: 500, batch_size: 12}
    tuned:  # what `cplvid tune` found; leaderboard/tuning has the trials
      - {methods: [cpl-base], set: {training.learning_rate: 0.011}}
      - {methods: [joint], set: {training.learning_rate: 0.0028}}
      - {methods: [cpl-full, cpl-full-adapt, cpl-full-random], set: {replay.every: 1}}
