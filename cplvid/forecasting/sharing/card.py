"""`README.md`: the model's card, which the Hub shows."""

import re
from collections.abc import Iterable
from statistics import fmean

from cplvid.forecasting.sharing.config import ModelConfig

TEMPLATE = """\
---
library_name: cplvid
tags: [video-prediction, world-model, continual-learning]
---

# {method} on {data}

This model sees {shape.context} frames of {size}{rate} and forecasts {shape.horizon} more, {actions}.
It is made of {parts}, and learned these tasks in this order: {visits}.

```python
from cplvid.api import TrainedModel

model = TrainedModel.from_pretrained(folder_or_hub_id)
forecast = model.forecast(frames{argument})
```
{needs}{backbones}
## Scores

{scores}

| Condition | Value |
|---|---|
| Data | {data}, fingerprint {fingerprint} |
| Split | {split} |
| Task label | {task_label} |
| Budget | {budget}: {steps} steps of {batch_size} clips a task |
| Start | {start} |
| Episodes a task | {episodes} |
| Seed | {seed} |
| Hardware | {hardware} |
| Exported by | cplvid {version} |
"""


def code(text: object) -> str:
    """Put a user's text in a code span, in which neither Markdown nor HTML means anything."""
    line = " ".join(str(text).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def cell(text: object) -> str:
    return code(text).replace("|", r"\|")


def card_of(config: ModelConfig, sensors: Iterable[str] = ()) -> str:
    origin, shape, keys = config.origin, config.shape, config.settings
    own = [*config.own_classes, *(f"options.{key}" for key in config.withheld_options)]
    steps = keys.get("schedule.steps")
    start = [f"another model, {cell(keys['init'])}"] if keys.get("init") else []
    if isinstance(tasks := keys.get("pretrain.tasks"), list) and tasks and keys.get("pretrain.steps") != 0:
        start.append(f"pretraining on {', '.join(map(cell, tasks))}")
    return TEMPLATE.format(
        start=", then ".join(start) or "random weights",
        episodes=keys.get("episodes") or "all",
        method=code(origin.method),
        data=cell(origin.data),
        shape=shape,
        size="{} x {} pixels".format(*shape.scored_grid),
        rate=f" at {config.framing.fps:g} frames a second" if config.framing.fps else "",
        actions="under given actions" if shape.action_size else "with no actions",
        argument="".join(f", {name}={name}" for name in (*["actions"] * bool(shape.action_size), *sensors)),
        parts=" and ".join(map(code, config.parts)),
        visits=", ".join(map(code, config.visits)),
        needs=f"\nYou must also pass what the files do not hold: {', '.join(map(code, own))}.\n"
        if own
        else "",
        backbones="".join(
            f"\nIt loads a frozen backbone from {code(one.label)}, whose weights are not in these files.\n"
            for one in config.backbones
        ),
        scores=score_table(config),
        fingerprint=cell(origin.fingerprint[:12]),
        split=cell(keys.get("split")),
        task_label=cell(keys.get("evaluation.task_label")),
        budget=cell(keys.get("budget")),
        steps=steps or keys.get("training.steps"),
        batch_size=keys.get("training.batch_size"),
        seed=config.seed,
        hardware=cell(origin.hardware),
        version=cell(config.cplvid_version),
    )


def score_table(config: ModelConfig) -> str:
    if not (scores := config.origin.scores):
        return "The run did not score the model at this point of its training."
    shown = [one for one in config.origin.metrics if any(one.name in row for row in scores.values())]
    counts = [name for name in ("clips", "goals") if any(name in row for row in scores.values())]
    whole = [one.name for one in shown if all(one.name in row for row in scores.values())]
    rows = [(cell(task), row) for task, row in scores.items()]
    if scores.keys() == {*config.visits}:
        rows.append(("Mean", {name: fmean(row[name] for row in scores.values()) for name in whole}))
    lines = [["Task", *map(str.capitalize, counts), *(cell(one.axis) for one in shown)]]
    lines.append(["---"] * len(lines[0]))
    for task, row in rows:
        numbers = [f"{row[one.name]:.{one.digits + 1}f}" if one.name in row else "" for one in shown]
        lines.append([task, *(f"{row[name]:.0f}" if name in row else "" for name in counts), *numbers])
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"These are the scores of one run, after {code(config.visits[-1])}.\n\n{table}"
