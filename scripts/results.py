"""Fill the tables of the README and the results page from the boards' CSV files, which `report` writes.

A table follows `<!-- board FOLDER: COLUMN ... -->`, or `<!-- summary: METHOD ... -->` for several boards.
`COLUMN@TASK` is one task of a control board, and `COLUMN@paper` is what the posterior's paper reports.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[1]
BOARDS = ROOT / "leaderboard"
PAGES = (ROOT / "README.md", BOARDS / "README.md")
TABLE = re.compile(r"(<!-- (?:board (\S+)|summary): (.+) -->\n)(?:\n?\|.*\n)*")
# A heading, a format, and the unit that it is shown in.
COLUMNS = {
    "psnr": ("PSNR, dB", ".2f", 1),
    "ssim": ("SSIM", ".3f", 1),
    "forgetting_psnr": ("Forgot, dB", "z.2f", 1),
    "gain_psnr": ("Gain over `single`", "z.2f", 1),
    "action_ranking": ("Action ranking, %", ".0f", 0.01),
    "plan_success": ("Goals reached, %", ".0f", 0.01),
    "return": ("Return", "{digits}", 1),
    "forgetting_return": ("Forgot", "z{digits}", 1),
    "success": ("Success, %", ".0f", 0.01),
    "tgiven_final": ("Task given, %", ".1f", 1),
    "tinfer_final": ("Task inferred, %", ".1f", 1),
    "train_flops": ("Train TFLOP", ".1f", 1e12),
    "kept_bytes": ("Kept, MB", ".1f", 1e6),
}
# A heading, the board, its score, and the rows that have another name there.
SUMMARY = [
    ("Four real robots: PSNR, dB", "lerobot-fast", "psnr", {"er": "er-1.3MB"}),
    ("Planning in four labs: goals reached, %", "pushers-planning-fast", "plan_success", {}),
    ("Twenty labs, four episodes each: PSNR, dB", "few-shot-demo", "psnr", {}),
]
SUMMARY_SEEDS = 3
DOES = {
    "single": "a fresh model for each task, told the task",
    "cpl-plus": "a compressed model for each task (ours)",
    "joint": "all tasks at once",
    "cpl-full": "the paper's network and generative replay",
    "er": "replay of real clips",
    "finetune": "one task after another",
    "persistence": "repeats the last frame",
}


def read(board: str) -> pd.DataFrame:
    return pd.read_csv(BOARDS / board / "leaderboard.csv", index_col="method")


def cells(board: str, column: str, with_interval: bool = False) -> tuple[str, pd.Series]:
    """Return a column's heading, and its text by method."""
    table, (name, _, place) = read(board), column.partition("@")
    heading, style, unit = COLUMNS[name]
    values, style = table[name], style.format(digits=".0f" if table[name].max() > 50 else ".1f")
    if place == "paper":
        reported = pd.read_csv(BOARDS / "published_posterior.csv", index_col="method")
        heading, values = "Reported", table["implementation"].map(reported[name].rename(str.lower))
    elif place:
        by_task = pd.read_csv(BOARDS / board / "returns.csv", index_col=["task", "method"])
        heading, values = place if name == "return" else f"{heading} on {place}", by_task.loc[place, name]

    def text(figures: pd.Series) -> pd.Series:
        return (figures.dropna() / unit).map(lambda value: format(value, style)).astype(object)

    shown = text(values)
    if with_interval:
        shown += (" ± " + text(table[f"{name}_ci95"])).reindex(shown.index, fill_value="")
    return heading, shown.reindex(table.index, fill_value="")


def board_table(board: str, columns: list[str]) -> str:
    table = read(board)
    parts = table["model"] + "+" + table["strategy"] + table["ours"].map({True: " (ours)", False: ""})
    shown = [("Model+strategy", parts.mask(table["strategy"] == "none", "")), ("Seeds", table["seeds"])]
    return markdown(table.index, shown + [cells(board, name, name == columns[0]) for name in columns])


def summary_table(methods: list[str]) -> str:
    shown = [("How it learns", pd.Series(DOES))]
    for heading, board, score, renamed in SUMMARY:
        rows = [renamed.get(method, method) for method in methods]
        if (read(board).loc[rows, "seeds"] != SUMMARY_SEEDS).any():
            raise ValueError(f"The README promises {SUMMARY_SEEDS} seeds in every cell of {board}.")
        shown.append((heading, cells(board, score, with_interval=True)[1][rows].set_axis(methods)))
    return markdown(methods, shown)


def markdown(methods: Iterable[str], columns: list[tuple[str, pd.Series]]) -> str:
    rows = [["Method", *(heading for heading, _ in columns)], ["---"] * (len(columns) + 1)]
    rows += [[f"`{method}`", *(str(texts[method]) for _, texts in columns)] for method in methods]
    return "".join(f"|{'|'.join(row)}|\n" for row in rows)


def filled(page: str) -> str:
    def table(match: re.Match[str]) -> str:
        marker, board, names = match.groups()
        return f"{marker}\n{board_table(board, names.split()) if board else summary_table(names.split())}"

    return TABLE.sub(table, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
