"""The forecasts and replayed clips that a finished run keeps for its pictures."""

import numpy as np
import torch

from cplvid.core.noise import stable_seed
from cplvid.data.clips import as_pictures
from cplvid.data.streams import Stream, spread
from cplvid.forecasting.evaluation.evaluator import Evaluator
from cplvid.records.examples import Examples

REPLAY_EXAMPLES = 4
MOST_TASKS = 12  # of a long stream, evenly spaced


def examples_of(evaluator: Evaluator, stream: Stream, mislabel: bool) -> Examples:
    """Forecast each task's middle clip. With `mislabel`, also the first task's as if it were of the last."""
    predictor, strategy, shape = evaluator.predictor, evaluator.predictor.strategy, stream.shape
    tasks = spread([task for task in stream.scored if task.windows], MOST_TASKS)
    truth, forecasts, spreads, wrong = [], [], [], None
    for task in tasks:
        clip = task.read([task.windows[len(task) // 2]], evaluator.seed).to(evaluator.device)
        context, (forecast, label) = clip.split(shape.context)[0], evaluator.forecast(clip, task.name)
        truth.append(shape.cropped(clip.frames[0]))
        forecasts.append(shape.shown(forecast[0], context)[0])
        if strategy.samples_weights:
            spreads.append(predictor.uncertainty(context, clip.noise, label)[0])
        if mislabel and strategy.tells_tasks_apart and task is tasks[0] and task.name != evaluator.seen[-1]:
            mislabelled = predictor(context, clip.noise, predictor.seen - 1).frames[0]
            wrong = as_pictures(shape.shown(mislabelled, context)[0])
    torch.manual_seed(stable_seed(evaluator.seed, "examples"))
    replay = strategy.rehearsal_examples(REPLAY_EXAMPLES)
    return Examples(
        [task.name for task in tasks],
        as_pictures(torch.stack(truth)),
        as_pictures(torch.stack(forecasts)),
        None if replay is None else as_pictures(shape.cropped(replay)),
        wrong,
        torch.stack(spreads).half().cpu().numpy() if spreads else None,
        None if replay is None else np.array(evaluator.seen[: len(replay)]),
    )
