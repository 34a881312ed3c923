"""`index.html`: every board on one page that needs no other file and no network."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cplvid.files import atomic, bundled
from cplvid.records.examples import Examples
from cplvid.reports.boards import Board
from cplvid.reports.footage import Footage, inline_png

PAGE = "index.html"


class Column(NamedTuple):
    name: str
    heading: str
    style: str
    unit: float = 1


COLUMNS = [
    Column("seeds", "Seeds", ".0f"),
    Column("psnr", "PSNR, dB", ".2f"),
    Column("psnr_std", "Std", ".2f"),
    Column("psnr_ci95", "95% ±", ".2f"),
    Column("ssim", "SSIM", ".4f"),
    Column("ssim_ci95", "95% ±", ".4f"),
    Column("lpips", "LPIPS", ".4f"),
    Column("forgetting_psnr", "Forgot, dB", "z.2f"),
    Column("task_accuracy", "Task found", ".0%"),
    Column("parameters", "Weights, M", ".3f", 1e6),
    Column("train_flops", "Train TFLOP", ",.1f", 1e12),
    Column("train_seconds", "Train, s", ",.0f"),
    Column("kept_bytes", "Kept, MB", ".2f", 1e6),
]


def foreign_page(path: Path, command: str) -> str | None:
    """Say why `command` must leave this file alone, if it is there and not that command's own page."""
    if path.exists() and f'content="cplvid {command}"'.encode() not in path.read_bytes():
        return f"{path} was not written by `cplvid {command}`, and stays as it is."
    return None


def write_page(boards: Sequence[tuple[Board, Mapping[str, Examples]]], path: Path, command: str) -> None:
    """Each board comes with the examples whose footage it may show."""
    environment = Environment(
        loader=PackageLoader("cplvid.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value, style: "" if pd.isna(value) else format(value, style)
    published = pd.read_csv(bundled("leaderboard") / "published.csv")
    page = environment.get_template("page.html").render(
        command=command,
        sections=[section(board, examples) for board, examples in boards],
        published=[
            (*key, rows.to_dict("records")) for key, rows in published.groupby(["table", "data", "setting"])
        ],
    )
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8")


def section(board: Board, examples: Mapping[str, Examples]) -> dict[str, object]:
    table, figures = board.table, ("heatmaps_psnr", "heatmaps_ssim", "curves", "costs")
    return {
        "name": board.folder.resolve().name,
        "record": board.reference.record,
        "clips": int(board.reference.matrix("clips").iloc[-1].sum()),
        "hardware": sorted(set(table["hardware"])),
        "columns": [
            column for column in COLUMNS if column.name in table and table[column.name].notna().any()
        ],
        "rows": table.to_dict("records"),
        "comparisons": board.comparisons[board.comparisons["seeds"] > 1].to_dict("records"),
        "figures": {name: inline_png((board.folder / f"{name}.png").read_bytes()) for name in figures},
        "footage": Footage.of(examples) if examples else None,
    }
