names:
  make_env: [suite, task, size=64, settings=None]
  plain_twin: [strategy]
  api.ClipShape: [context, horizon, channels, size, action_size]
  api.Clips: [frames, actions, task, noise]
  api.Clips.to: [self, device]
  api.Clips.split: [self, context]
  api.Context: [frames, actions]
  api.Forecast: [frames, context, context_numbers, task, fps, uncertainty=None]
  api.Forecast.save: [self, path]
  api.Forecaster: null
  api.Forecaster.forward: [self, frames, actions, task, horizon, noise, targets=None, progress=1.0]
  api.Frozen: [network]
  api.Noise: [keys]
  api.Noise.normal: [self, name, '*shape']
  api.Rollout: [frames, losses=<factory>, memories=<factory>]
  api.Settings: null
  api.Strategy: [model, shape, settings]
  api.Strategy.begin_task: [self, task]
  api.Strategy.end_task: [self, task]
  api.Strategy.batches: [self, real, step]
  api.Strategy.forward: [self, clips, progress]
  api.Strategy.training_rollout: [self, model, clips, progress]
  api.Strategy.predict: [self, context, horizon, task, noise]
  api.Strategy.predict_under_each_task: [self, context, horizon, seen, noise]
  api.Strategy.predict_with_samples: [self, context, horizon, task, noise, samples]
  api.Stream: [manifest, shape, training, scored]
  api.TrainedModel: [run, device=None]
  api.TrainedModel.forecast: [self, video, horizon=None, actions=None, ~start=None, ~task=None]
  api.TrainingTask: [name, index, stretches, shape]
  api.UserError: null
  api.check: [method, recipe='quickstart', ~data=None, ~overrides=None, ~device=None]
  api.psnr: [a, b]
  api.run: [recipe, methods=None, ~data=None, ~out=None, ~overrides=None, ~device=None, ~overwrite=False]
  api.sample_clips: [tasks, clips]
  api.ssim: [a, b]
  api.stream: [recipe, ~data=None, ~overrides=None]
  api.to_uint8: [frames]
  posterior.CRITERIA: null
  posterior.Coreset: [input_shape, dtype=torch.float32]
  posterior.Coreset.add: [self, inputs, labels, task]
  posterior.MetaPosterior: [origin, settings]
  posterior.MetaPosterior.begin_task: [self]
  posterior.MetaPosterior.end_task: [self]
  posterior.MetaPosterior.training_terms: [self, samples, generator=None]
  posterior.PosteriorNetwork: [network, settings, vectorise=False]
  posterior.PosteriorNetwork.begin_task: [self]
  posterior.PosteriorNetwork.end_task: [self]
  posterior.PosteriorNetwork.trainable: [self]
  posterior.PosteriorNetwork.forward: [self, '*inputs', ~samples=1]
  posterior.PosteriorNetwork.under_each_task: [self, '*inputs', ~samples=10, ~seed=0]
  posterior.PosteriorSettings: null
  posterior.coreset_losses: [network, coreset, before, batch_size=32, samples=1]
  posterior.least_uncertain: [outputs, criterion='entropy', together=1]
  posterior.stein_score: [samples, at=None, width=None, share=0.99]
flags:
  prepare: [--source=1, --out=1, --tasks=1, --test-persons=1, --workers=1, --overwrite, --episodes=1, --frame-size=1,
    --strict, --sample, --all-cameras, --from-tfds, --fps=1, --grey, --stretch, --clip-length=1, --no-actions]
  run: [--data=1, --out=1, --budget=1, --methods=1, --seeds=1, --split=1, --set=1, --device=1, --overwrite, --from=1]
  evaluate: [--data=1, --out=1, --set=1, --device=1, --overwrite]
  predict: [--out=1, --horizon=1, --actions=1, --start=1, --task=1, --device=1, --overwrite]
  report: [--out=1, --real-footage]
  bench: [--out=1, --cases=1, --rounds=1, --growth, --device=1]
kinds:
  video:
    methods: [persistence, svg, predrnn, phydnet, cpl-base, predrnn-lwf, predrnn-ewc, cpl-base-ewc, cpl-base-replay,
      cpl-full, cpl-full-random, cpl-full-adapt, cpl-plus, meta-replay, meta-replay-uncertainty, rehearsal, joint,
      mixture, cpl-base+ewc, cpl-base+lwf, cpl-base+rehearsal, cpl-base+replay, cpl-base+meta-replay, cpl-base+experts,
      cpl-base+joint, mixture+ewc, mixture+lwf, mixture+rehearsal, mixture+replay, mixture+meta-replay, mixture+experts,
      mixture+joint, predrnn+ewc, predrnn+lwf, predrnn+rehearsal, predrnn+replay, predrnn+meta-replay, predrnn+experts,
      predrnn+joint, svg+ewc, svg+lwf, svg+rehearsal, svg+replay, svg+meta-replay, svg+experts, svg+joint, phydnet+ewc,
      phydnet+lwf, phydnet+rehearsal, phydnet+replay, phydnet+meta-replay, phydnet+experts, phydnet+joint]
    keys:
      kind: forecasting
      data: pushers
      seeds: [0]
      budgets: {}
      budget: smoke
      tasks: [oak, ice]
      split: test
      shuffle_tasks: false
      context: 4
      horizon: 2
      actions: true
      frame_size: 16
      mixture.patch: 2
      mixture.hidden: 2
      mixture.head: flow
      mixture.loss: log_mse
      mixture.context_weight: 0.5
      mixture.teacher_forcing: 0.0
      mixture.layers: 2
      mixture.kernel: 3
      mixture.cell: slim
      mixture.latent_size: 2
      mixture.latent_input: thumbnail
      mixture.latent_width: 1
      mixture.latent_hidden: 2
      mixture.conditioning: film
      mixture.kl_weight: 0.002
      mixture.free_nats: 0.0
      mixture.task_gain: 15.0
      predrnn.patch: 2
      predrnn.hidden: 2
      predrnn.head: flow
      predrnn.loss: log_mse
      predrnn.context_weight: 0.5
      predrnn.teacher_forcing: 0.0
      predrnn.layers: 2
      predrnn.kernel: 3
      predrnn.cell: slim
      svg.patch: 2
      svg.hidden: 2
      svg.head: flow
      svg.loss: log_mse
      svg.context_weight: 0.5
      svg.teacher_forcing: 0.0
      svg.widths: [4]
      svg.norm: group
      svg.code_size: 2
      svg.lstm_size: 2
      svg.latent_size: 2
      svg.kl_weight: 0.002
      svg.skips: context
      svg.always_forced: false
      phydnet.patch: 2
      phydnet.hidden: 2
      phydnet.head: flow
      phydnet.loss: log_mse
      phydnet.context_weight: 0.5
      phydnet.teacher_forcing: 0.0
      phydnet.branch_units: 1
      phydnet.branch_kernel: 1
      phydnet.order: 3
      phydnet.lstm_widths: []
      phydnet.moment_weight: 0.1
      ewc.weight: 10.0
      ewc.clips: 2
      lwf.weight: 300.0
      rehearsal.clips: 2
      meta_replay.family: explicit
      meta_replay.chunk: 64
      meta_replay.hidden: [8]
      meta_replay.activation: tanh
      meta_replay.task_embedding: 2
      meta_replay.chunk_embedding: 2
      meta_replay.embedding_std: 1.0
      meta_replay.gain: 0.3
      meta_replay.divergence: l2
      meta_replay.beta: 1.0
      meta_replay.kl_scale: 1.0e-05
      meta_replay.initial_std: 0.002
      meta_replay.warm_start: true
      meta_replay.settle: true
      meta_replay.generator_chunk: null
      meta_replay.generator_hidden: [10, 10]
      meta_replay.latent_size: 8
      meta_replay.output_noise: 0.0002
      meta_replay.stein_samples: 5
      meta_replay.stein_width: null
      meta_replay.stein_share: 0.99
      meta_replay.rank: null
      meta_replay.samples: 1
      options: {pull: 0.01}
      generator.patch: 2
      generator.backdrop: true
      generator.task_gain: 15.0
      generator.widths: [2]
      generator.latent_size: 1
      generator.frames_per_clip: 4
      generator.mse_weight: 200.0
      generator.kl_weight: 0.002
      replay.every: 2
      replay.kept_actions: 0.07
      training.steps: 4
      training.batch_size: 2
      training.learning_rate: 0.02
      training.adam_beta2: 0.99
      training.schedule: one_cycle
      training.max_grad_norm: 1.0
      training.mirror: false
      evaluation.task_label: inferred
      evaluation.inference: context
      evaluation.backtests: 3
      evaluation.sharpness: 10.0
      evaluation.weight_samples: 2
      evaluation.samples: 2
      evaluation.batch_size: 16
      evaluation.max_clips: 64
      evaluation.shuffle_actions: false
      evaluation.lpips: null
      evaluation.lpips_weights: null
      adaptation.steps: 1
      adaptation.learning_rate: 0.0003
      speed.clips_per_pass: null
      speed.bf16: true
      speed.cuda_graphs: true
    choices:
      split: [test, val]
      mixture.head: [pixels, flow]
      mixture.loss: [mse, log_mse]
      mixture.kernel: [1, 3, 5, 7]
      mixture.cell: [full, slim]
      mixture.latent_input: [patches, thumbnail]
      mixture.conditioning: [tiled, film]
      predrnn.head: [pixels, flow]
      predrnn.loss: [mse, log_mse]
      predrnn.kernel: [1, 3, 5, 7]
      predrnn.cell: [full, slim]
      svg.head: [pixels, flow]
      svg.loss: [mse, log_mse]
      svg.norm: [batch, group]
      svg.skips: [context, latest]
      phydnet.head: [pixels, flow]
      phydnet.loss: [mse, log_mse]
      phydnet.branch_kernel: [1, 3]
      phydnet.order: [3, 5, 7]
      meta_replay.family: [dirac, explicit, implicit]
      meta_replay.activation: [relu, sigmoid, tanh]
      meta_replay.divergence: [l2, forward_kl, reverse_kl, wasserstein]
      training.schedule: [constant, one_cycle]
      evaluation.task_label: [inferred, given, random]
      evaluation.inference: [context, weighted, uncertainty]
      evaluation.lpips: [alex, vgg]
    bundled: [folder, kth, metaworld_forecast, quickstart, robonet_ac, robonet_af, table3_ac, table3_af, table5,
      table6, table7_kth, table7_robonet, walker_forecast]
  control:
    methods: [random, dreamer, dreamer-ewc, curl, curl-ewc, cpl-base, cpl-replay, cpl-explore, cpl-augment, cpl-full,
      joint, single, cpl-epsilon-0.3]
    keys:
      kind: control
      data: pushers
      seeds: [0]
      budgets: {}
      budget: smoke
      tasks: [oak, ice]
      split: test
      shuffle_tasks: false
      frame_size: 8
      environment.action_repeat: 2
      environment.episode_steps: 8
      environment.effects: false
      environment.together: 2
      experience.steps: 16
      experience.reward_scale: 1.0
      experience.discount: 0.8
      dreamer.random_steps: 8
      dreamer.first_updates: 2
      dreamer.steps_per_update: 4.0
      dreamer.batch_size: 2
      dreamer.buffer_frames: 500000
      dreamer.max_grad_norm: 100.0
      dreamer.adam_epsilon: 1.0e-05
      dreamer.cool_down: 0.0
      dreamer.length: 4
      dreamer.vision: patches
      dreamer.depth: 1
      dreamer.memory_size: 2
      dreamer.latent_size: 2
      dreamer.hidden: 4
      dreamer.min_std: 0.1
      dreamer.units: 8
      dreamer.reward_layers: 1
      dreamer.critic_layers: 1
      dreamer.actor_layers: 2
      dreamer.layer_norm: true
      dreamer.frame_weight: 6.0
      dreamer.reward_weight: 50.0
      dreamer.kl_weight: 1.0
      dreamer.kl_balance: 0.8
      dreamer.free_nats: 1.0
      dreamer.horizon: 3
      dreamer.start_every: 2
      dreamer.td_lambda: 0.95
      dreamer.entropy_weight: 0.005
      dreamer.value_unit: 10.0
      dreamer.target_every: 2
      dreamer.world_optimiser: muon
      dreamer.world_learning_rate: 0.004
      dreamer.actor_learning_rate: 0.02
      dreamer.critic_learning_rate: 0.02
      cpl.every: 2
      cpl.exploration: 0.2
      cpl.augmentation: 0.5
      cpl.conservative: true
      cpl.first_frames: generated
      cpl.kept_frames: 4
      cpl.generator_learning_rate: 0.015
      generator.patch: 2
      generator.backdrop: true
      generator.task_gain: 5.0
      generator.widths: [2]
      generator.latent_size: 1
      generator.frames_per_clip: 2
      generator.mse_weight: 200.0
      generator.kl_weight: 0.01
      curl.random_steps: 8
      curl.first_updates: 2
      curl.steps_per_update: 4.0
      curl.batch_size: 4
      curl.buffer_frames: 100000
      curl.max_grad_norm: null
      curl.adam_epsilon: 1.0e-08
      curl.cool_down: 0.0
      curl.stack: 2
      curl.padding: 2
      curl.layers: 1
      curl.channels: 2
      curl.code_size: 3
      curl.units: 4
      curl.learning_rate: 0.02
      curl.temperature: 0.1
      curl.temperature_learning_rate: 0.0001
      curl.critic_target_rate: 0.01
      curl.encoder_target_rate: 0.05
      ewc.dreamer_weight: 10.0
      ewc.curl_weight: 100.0
      ewc.samples: 2
      restart.below: null
      restart.limit: 3
      evaluation.episodes: 2
      speed.cuda_graphs: true
    choices:
      split: [test, val]
      dreamer.vision: [convolutions, patches]
      dreamer.world_optimiser: [adam, muon]
      cpl.first_frames: [generated, kept]
    bundled: [control_quickstart, dmc, dmc_epsilon, dmc_orders, metaworld, table4]
  modes:
    methods: [chance, ewc-growing, exp-replay, pr-dirac, pr-dirac-bw, pr-dirac-cs, pr-explicit, pr-explicit-bw,
      pr-explicit-cs, pr-implicit, pr-implicit-bw, pr-implicit-cs]
    keys:
      kind: posterior
      data: modes
      seeds: [0]
      budgets: {}
      budget: smoke
      tasks: [modes 1+2, modes 3+4]
      split: test
      shuffle_tasks: false
      data_seed: null
      network.widths: [4]
      network.blocks: 5
      network.stride: 1
      training.max_steps: 4
      training.augment: false
      training.likelihood_std: 0.05
      dirac.epochs: 1000
      dirac.batch_size: 32
      dirac.learning_rate: 0.05
      dirac.schedule: constant
      dirac.max_grad_norm: null
      dirac.samples: 2
      dirac.family: dirac
      dirac.chunk: null
      dirac.hidden: [4]
      dirac.activation: relu
      dirac.task_embedding: 2
      dirac.chunk_embedding: 16
      dirac.embedding_std: 1.0
      dirac.gain: 1.0
      dirac.divergence: l2
      dirac.beta: 10.0
      dirac.kl_scale: 1.0
      dirac.initial_std: 0.07888973429254963
      dirac.warm_start: false
      dirac.settle: false
      dirac.generator_chunk: null
      dirac.generator_hidden: [10, 10]
      dirac.latent_size: 8
      dirac.output_noise: 0.0002
      dirac.stein_samples: 5
      dirac.stein_width: null
      dirac.stein_share: 0.99
      explicit.epochs: 2000
      explicit.batch_size: 32
      explicit.learning_rate: 0.05
      explicit.schedule: one_cycle
      explicit.max_grad_norm: 1.0
      explicit.samples: 2
      explicit.family: explicit
      explicit.chunk: null
      explicit.hidden: [4]
      explicit.activation: tanh
      explicit.task_embedding: 2
      explicit.chunk_embedding: 16
      explicit.embedding_std: 1.0
      explicit.gain: 0.1
      explicit.divergence: wasserstein
      explicit.beta: 1.0
      explicit.kl_scale: 1.0
      explicit.initial_std: 0.07888973429254963
      explicit.warm_start: false
      explicit.settle: false
      explicit.generator_chunk: null
      explicit.generator_hidden: [10, 10]
      explicit.latent_size: 8
      explicit.output_noise: 0.0002
      explicit.stein_samples: 5
      explicit.stein_width: null
      explicit.stein_share: 0.99
      implicit.epochs: 1000
      implicit.batch_size: 32
      implicit.learning_rate: 0.05
      implicit.schedule: constant
      implicit.max_grad_norm: 1.0
      implicit.samples: 2
      implicit.family: implicit
      implicit.chunk: null
      implicit.hidden: [4]
      implicit.activation: relu
      implicit.task_embedding: 2
      implicit.chunk_embedding: 16
      implicit.embedding_std: 1.0
      implicit.gain: 1.0
      implicit.divergence: l2
      implicit.beta: 0.1
      implicit.kl_scale: 1.0
      implicit.initial_std: 0.07888973429254963
      implicit.warm_start: false
      implicit.settle: false
      implicit.generator_chunk: null
      implicit.generator_hidden: [2]
      implicit.latent_size: 2
      implicit.output_noise: 0.02
      implicit.stein_samples: 5
      implicit.stein_width: null
      implicit.stein_share: 1.0
      coreset.epochs: 300
      coreset.batch_size: 32
      coreset.learning_rate: 0.05
      coreset.schedule: constant
      coreset.max_grad_norm: null
      coreset.samples: 2
      coreset.examples: 4
      prior_focused.epochs: 40
      prior_focused.batch_size: 32
      prior_focused.learning_rate: 0.001
      prior_focused.schedule: constant
      prior_focused.max_grad_norm: null
      prior_focused.samples: 10
      prior_focused.kl_scale: 1.0
      prior_focused.initial_std: 0.07888973429254963
      ewc.epochs: 1000
      ewc.batch_size: 32
      ewc.learning_rate: 0.05
      ewc.schedule: constant
      ewc.max_grad_norm: null
      ewc.weight: 1.0
      ewc.examples: 1000
      replay.epochs: 1000
      replay.batch_size: 32
      replay.learning_rate: 0.05
      replay.schedule: constant
      replay.max_grad_norm: null
      replay.examples: 4
      replay.replayed: 32
      replay.temperature: 2.0
      replay.weight: 20.0
      evaluation.criterion: agreement
      evaluation.samples: 3
      evaluation.together: 10
      evaluation.max_examples: 40
    choices:
      split: [test, val]
      network.stride: [1, 2]
      dirac.schedule: [constant, one_cycle]
      dirac.activation: [relu, sigmoid, tanh]
      dirac.divergence: [l2, forward_kl, reverse_kl, wasserstein]
      explicit.schedule: [constant, one_cycle]
      explicit.activation: [relu, sigmoid, tanh]
      explicit.divergence: [l2, forward_kl, reverse_kl, wasserstein]
      implicit.schedule: [constant, one_cycle]
      implicit.activation: [relu, sigmoid, tanh]
      implicit.divergence: [l2, forward_kl, reverse_kl, wasserstein]
      coreset.schedule: [constant, one_cycle]
      prior_focused.schedule: [constant, one_cycle]
      ewc.schedule: [constant, one_cycle]
      replay.schedule: [constant, one_cycle]
      evaluation.criterion: [entropy, confidence, agreement, spread]
    bundled: [posterior_modes, posterior_regression, split_cifar10]
files:
  video: [comparisons.csv, costs.png, curves.png, forecasts.gif, heatmaps_psnr.png, heatmaps_ssim.png, index.html,
    leaderboard.csv]
  video_paper: [comparisons.csv, costs.png, curves.png, forecasts.gif, heatmaps_psnr.png, heatmaps_ssim.png, index.html,
    leaderboard.csv]
  control: [comparisons.csv, costs.png, curves.png, drift.png, episodes.gif, heatmaps_return.png, index.html, leaderboard.csv,
    learning.png, returns.csv, returns.png]
  control_paper: [comparisons.csv, costs.png, curves.png, episodes.gif, heatmaps_return.png, index.html, leaderboard.csv,
    learning.png, returns.csv, returns.png]
  modes: [comparisons.csv, costs.png, curves.png, entropy.png, heatmaps_tgiven.png, heatmaps_tinfer.png, index.html,
    leaderboard.csv]
  regression: [comparisons.csv, costs.png, curves.png, fits.png, heatmaps_tgiven.png, heatmaps_tinfer.png, index.html,
    leaderboard.csv]
  images: [comparisons.csv, costs.png, curves.png, heatmaps_tgiven.png, heatmaps_tinfer.png, index.html, leaderboard.csv]
