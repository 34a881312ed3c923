"""GIFs: forecasts beside the truth, plans beside their goals, and replayed clips."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from cplvid.core.files import atomic
from cplvid.records.examples import Examples, Plans
from cplvid.reports.figures.fonts import task_labels, with_fonts

CELL, GAP, LEFT, TOP = 128, 4, 104, 24
TEXT_PIXELS, LINE_LETTERS = 13, 16
FRAME_MILLISECONDS, END_MILLISECONDS = 200, 900
PANELS = ("goal", "imagined", "happened")
OUTCOMES = {True: ("reached", "#1a7f37"), False: ("missed", "#b42318")}


def write_forecasts(examples: Mapping[str, Examples], path: Path) -> None:
    """Show a row per task, with the truth first and then a column per method."""
    first = next(iter(examples.values()))
    horizon, panels = first.forecasts.shape[1], forecast_panels(examples)
    context = first.truth[:, :-horizon]
    clips = [np.concatenate([context * ("±" not in name), one], axis=1) for name, one in panels.items()]
    captions = ["context"] * context.shape[1] + [f"forecast +{step + 1}" for step in range(horizon)]
    write_grid(np.stack(clips, axis=1), first.tasks, list(panels), captions, path)


def forecast_panels(examples: Mapping[str, Examples]) -> dict[str, NDArray[np.uint8]]:
    """Return the true frames, and each method's forecasts and any map of their uncertainty."""
    first = next(iter(examples.values()))
    panels = {"truth": first.truth[:, -first.forecasts.shape[1] :]}
    for method, one in examples.items():
        panels[method] = one.forecasts
        if one.uncertainty is not None:  # brightness is the root of the std, and white is the largest
            std = one.uncertainty.astype(np.float32)[..., None]
            brightness = (255 * np.sqrt(std / (std.max() or 1))).astype(np.uint8)
            panels[f"± {method}"] = np.broadcast_to(brightness, one.forecasts.shape)
    return panels


def write_replay(replay: NDArray[np.uint8], tasks: Sequence[str], path: Path) -> None:
    _, clips, frames, *_ = replay.shape
    captions = [f"frame {step + 1}" for step in range(frames)]
    write_grid(replay, tasks[: len(replay)], [f"replay {clip + 1}" for clip in range(clips)], captions, path)


def write_plans(plans: Mapping[str, Plans], path: Path) -> None:
    """Show a row per method, with three small panels for each task."""
    clips = np.stack([np.concatenate(plan_panels(one)) for one in plans.values()])
    columns = [
        f"{task}\n{panel}" for task in task_labels(next(iter(plans.values())).tasks) for panel in PANELS
    ]
    reached = np.ndenumerate([one.reached for one in plans.values()])
    outcomes = {(row, 3 * task + 2): bool(one) for (row, task), one in reached}
    write_grid(clips, list(plans), columns, step_captions(clips), path, outcomes, CELL // 2)


def write_plans_of(method: str, plans: Plans, path: Path) -> None:
    """Show one method's plans, with a column per task."""
    clips, rows = plan_panels(plans).swapaxes(0, 1), ["the goal", f"what {method} imagined", "what happened"]
    outcomes = {(2, task): bool(one) for task, one in enumerate(plans.reached)}
    write_grid(clips, rows, task_labels(plans.tasks), step_captions(clips), path, outcomes)


def plan_panels(plans: Plans) -> NDArray[np.uint8]:
    """Return (tasks, PANELS, T, H, W, C). Where nothing was imagined, that panel is white."""
    imagined = np.full_like(plans.happened, 255) if plans.imagined is None else plans.imagined
    return np.stack(np.broadcast_arrays(plans.goals[:, None], imagined, plans.happened), axis=1)


def step_captions(clips: NDArray[np.uint8]) -> list[str]:
    return [f"step {step}" for step in range(clips.shape[2])]


def write_grid(
    clips: NDArray[np.uint8],
    rows: Sequence[str],
    columns: Sequence[str],
    captions: Sequence[str],
    path: Path,
    outcomes: Mapping[tuple[int, int], bool] | None = None,
    side: int = CELL,
) -> None:
    """Write (rows, columns, T, H, W, C) clips as one GIF, with a caption for each frame.

    `outcomes` says, by row and column, whether a goal was reached. The last frame shows that.
    """
    font, (height, width) = ImageFont.load_default(14), clips.shape[3:5]
    shorter = min(height, width)
    cell = side * width // shorter, side * height // shorter
    blank, pages = labelled_page(task_labels(rows), columns, cell), []
    for t, caption in enumerate(captions):
        page = blank.copy()
        ImageDraw.Draw(page).text((GAP, TOP / 2), caption, "firebrick", font, anchor="lm")
        for i in range(len(rows)):
            for j, frame in enumerate(clips[i, :, t]):
                picture = Image.fromarray(frame.squeeze()).resize(cell, Image.Resampling.NEAREST)
                page.paste(picture, (LEFT + j * (cell[0] + GAP), TOP + i * (cell[1] + GAP)))
        pages.append(page)
    for (i, j), reached in (outcomes or {}).items():
        (word, colour), draw = OUTCOMES[reached], ImageDraw.Draw(pages[-1])
        x, y = LEFT + j * (cell[0] + GAP), TOP + i * (cell[1] + GAP)
        draw.rectangle((x - 2, y - 2, x + cell[0] + 1, y + cell[1] + 1), outline=colour, width=2)
        draw.rectangle((x, y + cell[1] - 12, x + cell[0], y + cell[1]), colour)
        draw.text((x + cell[0] / 2, y + cell[1] - 6), word, "white", font, anchor="mm")
    durations = [FRAME_MILLISECONDS] * (len(pages) - 1) + [END_MILLISECONDS * (3 if outcomes else 1)]
    with atomic(path) as partial:
        pages[0].save(partial, "GIF", save_all=True, append_images=pages[1:], duration=durations, loop=0)


def labelled_page(rows: Sequence[str], columns: Sequence[str], cell: tuple[int, int]) -> Image.Image:
    """matplotlib draws the names, as Pillow cannot take their letters from several fonts."""
    across, down = (side + GAP for side in cell)
    width, height = LEFT + across * len(columns), TOP + down * len(rows)
    # At 72 dots an inch a point is a pixel. The half keeps the size from being rounded down.
    figure = Figure(((width + 0.5) / 72, (height + 0.5) / 72), 72, facecolor="white")
    canvas = FigureCanvasAgg(figure)
    places = [
        (name, LEFT + j * across + cell[0] / 2, TOP / 2, cell[0], TOP) for j, name in enumerate(columns)
    ]
    places += [
        (textwrap.fill(name, LINE_LETTERS), LEFT / 2, TOP + i * down + cell[1] / 2, LEFT - 2 * GAP, cell[1])
        for i, name in enumerate(rows)
    ]
    for name, x, y, *_ in places:
        figure.text(
            x / width, 1 - y / height, name, ha="center", va="center", size=TEXT_PIXELS, parse_math=False
        )
    with with_fonts(figure):
        for text, (*_, wide, high) in zip(figure.texts, places, strict=True):
            box = text.get_window_extent()
            text.set_fontsize(TEXT_PIXELS / max(1, box.width / wide, box.height / high))
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
