# Does the ranking of strategies hold across models and metrics? KTH; it needs the extra `pretrained`.
extends: kth
methods:
  - persistence
  - cpl-base
  - {name: er, set: {er.bytes: 3000000}}
  - cpl-plus
  - cpl-clips
  - joint
  - simvp
  - {name: simvp+er, set: {er.bytes: 3000000}}
  - {name: simvp+experts, set: {evaluation.inference: weighted, evaluation.least_weight: 0.01}}
  - simvp+joint
  - diffusion
  - {name: diffusion+er, set: {er.bytes: 3000000}}
  - {name: diffusion+experts, set: {evaluation.inference: weighted, evaluation.least_weight: 0.01}}
  - diffusion+joint
evaluation:
  lpips: vgg
  metrics: [sharpness, kernel_distance]
budgets:
  fast:
    evaluation: {deep_clips: 16, cells: diagonal}
