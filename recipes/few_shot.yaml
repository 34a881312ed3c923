# Twenty built-in labs of four training episodes each, with no download. Does what was learned before help on the next?
extends: quickstart
data: few_shot
methods: [persistence, single, finetune, er, lora, cpl-full, cpl-plus, cpl-transfer, fresh-transfer, joint]
appearance: {weight: 0.25}
evaluation: {cells: diagonal, least_weight: 0.01, batch_size: 48}
er: {bytes: 4000000}  # about what the experts of twenty labs take
budgets:
  demo: {tuned: few_shot}
