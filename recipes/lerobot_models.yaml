# Does the ranking of strategies hold across models and metrics? The robots; it needs the extra `pretrained`.
extends: lerobot
methods:
  - persistence
  - fade
  - finetune
  - {name: er, set: {er.bytes: 8400000}}
  - cpl-plus
  - action-flow-by-task+replay
  - joint
  - simvp
  - {name: simvp+er, set: {er.bytes: 8400000}}
  - {name: simvp+experts, set: {evaluation.inference: weighted, evaluation.least_weight: 0.01}}
  - simvp+joint
  - diffusion
  - {name: diffusion+er, set: {er.bytes: 8400000}}
  - {name: diffusion+experts, set: {evaluation.inference: weighted, evaluation.least_weight: 0.01}}
  - diffusion+joint
evaluation:
  lpips: vgg
  metrics: [crps, sharpness, kernel_distance]
budgets:
  fast:
    evaluation: {samples: 2, deep_clips: 16, cells: diagonal}
