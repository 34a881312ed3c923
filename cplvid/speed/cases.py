"""The forecasting cases of `cplvid bench`. Each tuned way is the code that `run` calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.recipes import read_recipe
from cplvid.config.validation import change_settings
from cplvid.core.device import full_precision, room_for_data
from cplvid.core.noise import Noise
from cplvid.data.clips import Clips, to_uint8
from cplvid.data.resident import resident_clips
from cplvid.data.streams import Stream, TrainingTask, read_clips, sample_clips
from cplvid.forecasting.evaluation.evaluator import Evaluator
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.metrics import pixels
from cplvid.forecasting.prediction.predictor import Predictor
from cplvid.forecasting.settings import Settings
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.training.loop import CPU_CLIPS_PER_PASS, TrainingLoop, speed_for
from cplvid.forecasting.training.precision import cpu_gains_from_bf16
from cplvid.nn.readback import Readback
from cplvid.nn.task_table import grow_task_tables
from cplvid.speed import plain
from cplvid.speed.footage import grey_episode
from cplvid.speed.reference import plain_twin
from cplvid.speed.timing import Case, Workload, perturb, relative_error

TASKS = [f"task {number}" for number in range(6)]  # as many as KTH has
ROBOTS, LABS = "robots", "labs"  # the folders of `robot_plan` and `labs_plan`, within the other data's
LONG_RUN = 10**9  # steps, so that compiling is kept wherever it is faster
PLAIN_CLIPS = 16
PROGRESS = 0.3  # early enough for scheduled sampling to mix true and forecast frames
METHODS = {"cpl-base": "cpl-full", "action-flow": "action-flow-by-task+replay"}  # by the recipe's model
TIMED_TASKS = 6  # the first ones, so that a longer stream is timed on the same clips
STEADY = (
    "appearance.weight",
    "evaluation.shortlist",
    "evaluation.backtest_frames",
    "evaluation.sharpness",
    "evaluation.least_weight",
)


@dataclass(frozen=True)
class Bench:
    data: Path  # from `grey_plan`
    device: torch.device
    fast: ForecastingSettings
    paper: ForecastingSettings
    compiles: bool = True

    @classmethod
    def on(cls, data: Path, device: torch.device) -> "Bench":
        fast = read_recipe("kth", {"budget": "fast"}, [Settings]).settings
        paper = read_recipe("kth", {"budget": "paper"}, [Settings]).settings
        if device.type != "cuda":  # a step of 32 clips is four such passes, and slower the plain way
            paper = change_settings(paper, {"training.batch_size": CPU_CLIPS_PER_PASS})
        return cls(data, device, fast, paper)

    def stream(self, settings: ForecastingSettings) -> Stream:
        return open_for(settings, self.data)

    def strategy(self, settings: ForecastingSettings, tasks: int = 1) -> Strategy:
        torch.manual_seed(0)
        method = find_method(METHODS[settings.world_model], settings)
        strategy = method.build(self.stream(settings).shape, settings)
        grow_task_tables(strategy.model, tasks)
        perturb(strategy.trainable())
        return strategy.to(self.device)

    def clips(self, settings: ForecastingSettings, clips: int) -> Clips:
        torch.manual_seed(1)
        return sample_clips(self.stream(settings).training, clips).to(self.device)

    def evaluator(
        self, strategy: Strategy, settings: ForecastingSettings, adapts: bool = False, seen: list[str] = TASKS
    ) -> Evaluator:
        return Evaluator(Predictor(strategy, len(seen), settings, adapts, pure=True), seen, 0, self.device)

    def loop(self, settings: ForecastingSettings, bf16: bool = True) -> TrainingLoop:
        """Without bf16 it is for a comparison in fp32, which is not worth a second compilation."""
        changes = {"bf16": bf16} | ({} if bf16 and self.compiles else {"compile": False})
        strategy, asked = self.strategy(settings), settings.speed.model_copy(update=changes)
        speed = speed_for(asked, self.device, pure=True, cpu_bf16=cpu_gains_from_bf16(strategy.model))
        tasks, training, device = self.stream(settings).training, settings.training, self.device
        room = room_for_data(device, speed.resident_bytes)
        resident = resident_clips(tasks, training.steps * training.batch_size, room, device)
        return TrainingLoop(
            strategy, tasks, training, 0, device, speed, resident=resident, repaying_steps=LONG_RUN
        )


def train_robots(bench: Bench) -> Case:
    fast = read_recipe("lerobot", {"frame_size": bench.fast.frame_size}, [Settings]).settings
    clips = {"context": fast.context, "horizon": fast.horizon, "actions": True, "training.mirror": False}
    robots = replace(bench, data=bench.data / ROBOTS, fast=fast, paper=change_settings(bench.paper, clips))
    return training_case(robots, fast)


def stepping(step: Callable[[], object], readback: Readback, items: int) -> Workload:
    """Take as many steps as a run takes between two waits for the device."""

    def work() -> None:
        for _ in range(readback.every):
            step()
        readback.read()

    return Workload(work, items * readback.every, step)


def training_case(bench: Bench, settings: ForecastingSettings) -> Case:
    loop, steps = bench.loop(settings), count()

    def step() -> object:
        return loop.step(next(steps) % loop.steps)

    tuned = stepping(step, loop.readback, settings.training.batch_size)
    return Case(plain_training(bench), tuned, lambda: training_error(bench, settings), loop.trials)


def plain_training(bench: Bench) -> Workload:
    settings, tasks = bench.paper.training, bench.stream(bench.paper).training
    strategy = plain_twin(bench.strategy(bench.paper))
    optimiser = torch.optim.Adam(strategy.trainable(), settings.learning_rate)

    def step() -> float:
        plain.backpropagate(strategy, sample_clips(tasks, settings.batch_size).to(bench.device), PROGRESS)
        optimiser.step()
        return strategy.trainable()[-1].sum().item()  # waits for the device

    return Workload(step, settings.batch_size)


def training_error(bench: Bench, settings: ForecastingSettings) -> float:
    """Compare the forecasts and each parameter's gradient with the same model's, run plainly, in fp32."""
    loop, clips = bench.loop(settings, bf16=False), bench.clips(settings, 2)
    strategies = loop.strategy, plain_twin(loop.strategy)
    loop.launcher.gradients(clips.changed(torch.zeros_like), 0.0)  # what a graph records is not compared
    loop.launcher.gradients(clips, PROGRESS)
    plain.backpropagate(strategies[1], clips, PROGRESS)
    context, future = clips.split(settings.context)
    inputs = context.frames, context.actions, clips.task, settings.horizon, clips.noise, future, PROGRESS
    with torch.no_grad():
        results = [
            [one.model(*inputs).frames, *(weight.grad for weight in one.trainable())] for one in strategies
        ]
    return relative_error(zip(*results, strict=True))


def evaluate(bench: Bench) -> Case:
    strategy = bench.strategy(bench.fast, len(TASKS))
    evaluator, twin = bench.evaluator(strategy, bench.fast), plain_twin(strategy)
    return forecasting_case(bench, evaluator, partial(plain.infer_and_forecast, twin, tasks=len(TASKS)))


def adapt(bench: Bench) -> Case:
    settings = change_settings(bench.fast, {"evaluation.task_label": "given"})
    strategy = bench.strategy(settings, len(TASKS))
    evaluator = bench.evaluator(strategy, settings, adapts=True)
    # The model alone, so that the plain way does not copy the generator with it.
    twin = Strategy(plain_twin(strategy).model, strategy.shape, settings)
    plainly = partial(plain.adapt_and_forecast, twin, settings=settings.adaptation)
    return forecasting_case(bench, evaluator, plainly)


def forecasting_case(bench: Bench, evaluator: Evaluator, plainly: Callable[[Clips], Tensor]) -> Case:
    clips = bench.clips(bench.fast, evaluator.batch_size)
    few = [clips.part(range(clip, clip + 1)) for clip in range(min(PLAIN_CLIPS, len(clips)))]

    @full_precision()
    def one_by_one() -> Tensor:
        return torch.cat([plainly(clip) for clip in few])

    @full_precision()
    def tuned() -> Tensor:
        return evaluator.forecast(clips, TASKS[0]).frames[0].cpu()

    return Case(
        Workload(one_by_one, len(few)),
        Workload(tuned, len(clips)),
        lambda: relative_error(zip(tuned()[: len(few)], one_by_one(), strict=True)),
    )


def learned(name: str, tasks: Sequence[TrainingTask], settings: ForecastingSettings) -> Strategy:
    """Each task's appearance is fitted, and a random perturbation stands in for its training."""
    torch.manual_seed(0)
    strategy = find_method(name, settings).build(tasks[0].shape, settings)
    for task in tasks:
        strategy.begin_task(task)
        perturb(strategy.trainable(), 1 / len(tasks) ** 0.5)
    return strategy


def experts_after(length: int, bench: Bench) -> Case:
    """Time `cpl-plus` beside one model, with KTH's clip lengths and the shortlist of `long_stream`."""
    steady = read_recipe("long_stream", None, [Settings]).settings.flat()
    settings = change_settings(bench.fast, {key: steady[key] for key in STEADY})
    tasks = open_for(settings, bench.data / LABS).training[:length]
    one, experts = (learned(name, tasks, settings).to(bench.device) for name in ("cpl-base", "cpl-plus"))
    size = settings.evaluation.batch_size
    batches = [sample_clips([task], size).to(bench.device) for task in tasks[:TIMED_TASKS]]

    @full_precision()
    def forecast(predictor: Predictor) -> list[Tensor]:
        return [predictor(clips.split(settings.context)[0], clips.noise).frames.cpu() for clips in batches]

    unbounded = change_settings(settings, {"evaluation.shortlist": None, "evaluation.least_weight": 0})
    single = Predictor.of(find_method("cpl-base", settings), one, length, settings)
    method = find_method("cpl-plus", settings)
    tuned, with_all = (Predictor.of(method, experts, length, each) for each in (settings, unbounded))
    return Case(
        Workload(partial(forecast, single), size * len(batches)),
        Workload(partial(forecast, tuned), size * len(batches)),
        lambda: relative_error(zip(forecast(tuned), forecast(with_all), strict=True)),
    )


def ssim(bench: Bench) -> Case:
    """Score one batch of forecasts, here each clip's context against its future."""
    frames = to_uint8(bench.clips(bench.fast, bench.fast.evaluation.batch_size).frames)
    half = frames.shape[1] // 2
    a, b = frames[:, :half].flatten(0, 1), frames[:, -half:].flatten(0, 1)
    on_host = a[:, 0].cpu(), b[:, 0].cpu()
    if bench.device.type != "cuda":
        a, b = a.cpu(), b.cpu()
    return Case(
        Workload(lambda: plain.ssim(*on_host), len(a)),
        Workload(lambda: pixels.ssim(a, b).cpu(), len(a)),
        lambda: float((pixels.ssim(a, b).cpu() - plain.ssim(*on_host)).abs().max()),
    )


def loader(bench: Bench) -> Case:
    settings = bench.fast.model_copy(update={"frame_size": None})
    stream = bench.stream(settings)
    [task], clips = stream.training, settings.training.batch_size

    def error() -> float:
        last = read_clips([task.window(len(task) - 1)], stream.shape, Noise.fresh(1))
        [recorded] = grey_episode("train", len(task.sequences) - 1)
        expected = torch.from_numpy(recorded.frames[-stream.shape.length :]).movedim(-1, 1)
        return relative_error([(to_uint8(last.frames[0]), expected)])

    return Case(None, Workload(lambda: sample_clips([task], clips), clips), error)
