# The sampling U-Net on all robots at once. At `fast` it takes 1 to 3 hours of a core. It needs the extra `lpips`.
extends: lerobot
world_model: unet-sample
methods:
  - persistence
  - {name: joint, set: {unet.one_frame: 0}}  # it infers no task, so it never starts from a lone frame
evaluation:
  lpips: vgg
  metrics: [sharpness]
budgets:
  fast:
    training: {steps: 7000, batch_size: 16, optimiser: adamw, weight_decay: 0.05, learning_rate: 0.0015}
    speed: {clips_per_pass: 16}
