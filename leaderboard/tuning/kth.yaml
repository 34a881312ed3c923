# Where the KTH board's tuning starts: the whole stream, at a quarter of the pixels.
extends: kth
frame_size: 32
methods:
  - joint
  - cpl-base
  - cpl-full
  - {name: cpl-full-adapt, set: {openings.noise: 1.4}}  # it trains as the best cpl-full does
  - cpl-plus
  - {name: cpl-full, as: cpl-full-published, set: {replay.form: published, evaluation.inference: context}}
  - cpl-base-ewc
  - cpl-base-replay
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
    # This list takes the place of the one in kth.yaml, which holds what the tuning found.
    tuned:
      - methods: [cpl-full, cpl-full-adapt, cpl-base-replay]
        set: {replay.form: openings}
      - methods: [cpl-full, cpl-full-adapt, meta-replay, packnet, lora]
        set: {evaluation.inference: weighted}
