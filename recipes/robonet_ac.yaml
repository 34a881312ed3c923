# Four robot labs, action-conditioned: 2 frames and 11 actions to 10 frames, with the model of `lerobot`.
extends: lerobot
data: robonet
methods: [persistence, cpl-base, cpl-full, cpl-full-adapt, cpl-plus, joint]
