# Real robots, as `cplvid prepare lerobot` wrote them: 2 frames and 11 actions to 10 frames, at 5 fps.
data: lerobot
context: 2
horizon: 10
actions: true
standardise_actions: true  # RoboNet's shards, which robonet_ac reads, hold no statistics of their actions
# At a laptop's size, the paper's model fades a robot instead of moving it. cpl-base and cpl-full keep it.
world_model: action-flow
methods: [persistence, fade, finetune, cpl-full, action-flow-by-task+replay, cpl-plus, joint, single]
appearance: {weight: 0.25}  # two frames allow only one short backtest, but one shows which robot it is
evaluation:
  metrics: [moving_psnr, moving_share, action_use, moving_action_use, action_ranking, action_recovery]
budgets:
  smoke: &small  # both keys save time
    generator: {frames_per_clip: 1}
    speed: {clips_per_pass: 12}
  demo: *small
  fast:
    <<: *small
    training: {steps: 500, batch_size: 12}
    tuned: lerobot
  gpu:
    world_model: unet
    methods: [persistence, fade, finetune, er, cpl-plus, joint, unet-sample+joint]
    generator: {frames_per_clip: 1}
    training: {steps: 2500, optimiser: adamw, weight_decay: 0.05, learning_rate: 0.001}
    evaluation: {least_weight: 0.01}
