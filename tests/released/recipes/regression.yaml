extends: posterior_regression
budget: smoke
tasks: [left, middle]
network: {widths: [4]}
explicit: {hidden: [4], task_embedding: 2, samples: 2}
prior_focused: {samples: 2}
evaluation: {samples: 3}
