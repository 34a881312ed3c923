# Six human actions, 10 frames to 10.
data: kth
context: 10
horizon: 10
methods: [persistence, cpl-base, cpl-full, cpl-full-adapt, cpl-plus, joint]
budgets:
  fast:
    training: {mirror: true, jitter: 1}
    tuned:
      - methods: [cpl-full, cpl-full-adapt, cpl-full-random, cpl-base-replay]
        set: {replay.form: openings, openings.frames: 10, openings.latent_size: 32, openings.steps: 1200}
      - methods: [cpl-full, cpl-full-adapt, cpl-full-random, meta-replay, packnet, lora]
        set: {evaluation.inference: weighted}
      # What `cplvid tune` found; leaderboard/tuning has the trials.
      - {methods: [joint], set: {training.learning_rate: 0.0028}}
      - {methods: [cpl-base], set: {training.learning_rate: 0.0057}}
      - {methods: [cpl-full, cpl-full-adapt, cpl-full-random], set: {openings.noise: 1.4}}
      - {methods: [er], set: {training.learning_rate: 0.0028}}
      - {methods: [packnet], set: {packnet.prune_at: 0.8}}
      - {methods: [rehearsal], set: {replay.every: 1, training.learning_rate: 0.002}}
      - {methods: [meta-replay, meta-replay-uncertainty], set: {meta_replay.gain: 0.028, training.learning_rate: 0.0057}}
      - {methods: [der++], set: {der.alpha: 0.095, training.learning_rate: 0.0057}}
      - {methods: [cpl-base-ewc], set: {ewc.weight: 55000}}
      - {methods: [lora], set: {lora.rate: 5.5}}
      - {methods: [si], set: {si.weight: 10}}
      - {methods: [svg], set: {training.learning_rate: 0.023}}
      - {methods: [predrnn], set: {training.learning_rate: 0.011}}
      - {methods: [phydnet], set: {training.learning_rate: 0.0005}}
      - {methods: [predrnn-ewc], set: {ewc.weight: 1000, training.learning_rate: 0.008}}
      - {methods: [predrnn-lwf], set: {lwf.weight: 10000}}
      - {methods: [cpl-base-replay], set: {openings.noise: 2}}
      - {methods: [cpl-full-adapt], set: {adaptation.learning_rate: 0.0001}}
  paper:
    svg: {latent_size: 24, kl_weight: 1.0e-6}
