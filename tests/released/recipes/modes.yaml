extends: posterior_modes
budget: smoke
tasks: [modes 1+2, modes 3+4]
methods: [pr-dirac, pr-explicit, pr-explicit-bw, pr-explicit-cs, pr-implicit, ewc-growing, exp-replay]
network: {widths: [4]}
dirac: &small {hidden: [4], task_embedding: 2, samples: 2, learning_rate: 0.05}
explicit: *small
implicit: {<<: *small, generator_hidden: [2], latent_size: 2, stein_samples: 5, stein_share: 1}
coreset: {samples: 2, learning_rate: 0.05}
ewc: {learning_rate: 0.05}
replay: {learning_rate: 0.05}
evaluation: {samples: 3, together: 10}
