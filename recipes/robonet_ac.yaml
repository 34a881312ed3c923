# Four robot labs, action-conditioned: 2 frames and 11 actions to 10 frames, with the paper's method beside ours.
extends: lerobot
data: robonet
methods: [persistence, finetune, cpl-base, cpl-full, cpl-full-adapt, cpl-plus, joint]
