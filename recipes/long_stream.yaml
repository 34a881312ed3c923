# Twenty built-in labs in turn, with no download. A forecast of cpl-plus costs as much after twenty as after four.
extends: quickstart
data: labs
methods: [persistence, cpl-base, cpl-plus, joint]
appearance: {weight: 0.25}
# backtest_frames counts only if you lengthen the context, as `cplvid bench` does.
evaluation: {cells: diagonal, shortlist: 4, backtest_frames: 5, sharpness: 6, least_weight: 0.15}
