# One robot from four episodes, after all of the others. Name your own, as in --set "pretrain.tasks=[a, b, c]".
extends: lerobot
pretrain: {tasks: [dobot-cr5, lingzu, so101-cloth]}
episodes: 4
methods:
- persistence
- {name: single, set: {pretrain.steps: 0}}
- {name: single, as: pretrained}
- {name: lora, as: pretrained-lora}
evaluation: {metrics: [moving_psnr, action_use]}
