# Four built-in labs, with no download. A planner pushes the pucks to where a picture shows them, using each method's forecasts.
data: pushers
budget: fast
context: 2
horizon: 8
actions: true
frame_size: 32
world_model: sprites
methods: [do-nothing, random-actions, true-simulator, finetune, er, cpl-full, cpl-clips, cpl-plus, joint, single]
appearance: {weight: 0.25}
evaluation: {cells: seen, metrics: [action_ranking, action_recovery], deep_clips: 32}
planning: {goals: 32, candidates: 32}
budgets:
  smoke:
    planning: {goals: 2, candidates: 8, rounds: 1, replan: 6}
    evaluation: {deep_clips: 2}
  fast:
    training: {steps: 500, batch_size: 8, learning_rate: 0.01}
    # The paper's network takes the rate that it has in the quickstart, on the same labs and frames.
    tuned: [{methods: [cpl-full, cpl-clips], set: {training.learning_rate: 0.006}}]
