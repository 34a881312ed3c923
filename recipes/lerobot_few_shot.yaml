# One robot from four episodes, after all of the others. Name your own, as in --set "pretrain.tasks=[a, b, c]".
extends: lerobot
pretrain: {tasks: [dobot-cr5, lingzu, so101-cloth]}
episodes: 4
methods: [persistence, single, lora, {name: single, as: scratch, set: {pretrain.steps: 0}}]
evaluation: {metrics: [moving_psnr, action_use]}
