# Where the KTH board's tuning starts: the whole stream, at a quarter of the pixels.
extends: kth
frame_size: 32
methods:
  - joint
  - cpl-base
  - cpl-full
  - cpl-clips
  - {name: cpl-clips-adapt, set: {openings.noise: 1.4}}  # it trains as the best cpl-clips does
  - cpl-plus
  - cpl-base-ewc
  - cpl-base+clip-replay
  - rehearsal
  - meta-replay
  - er
  - der++
  - agem
  - si
  - packnet
  - lora
  - predrnn
  - predrnn-ewc
  - predrnn-lwf
  - svg
  - phydnet
budgets:
  fast:
    # The buffers hold as many frames as they do at full size.
    er: {bytes: 425000}
    der: {bytes: 425000}
    agem: {bytes: 425000}
    # This list takes the place of recipes/tuned/kth.yaml, which holds what the tuning found.
    tuned:
      - methods: [meta-replay, packnet, lora]
        set: {evaluation.inference: weighted}
