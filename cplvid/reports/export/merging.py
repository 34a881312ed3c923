"""Merging runs from anywhere into one report, which keeps the scores from which it can be rebuilt."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, count, product
from pathlib import Path

from cplvid.config.validation import change_settings
from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.core.files import copy_whole
from cplvid.records.examples import Arrays
from cplvid.records.mixing import runs_with_other_code
from cplvid.records.run import RUN_FILE, RunFolder, RunRecord
from cplvid.records.scores import SCORES, write_table
from cplvid.records.tables import reported
from cplvid.reports.analysis.finding import ARCHIVE, finished_runs, unpacked
from cplvid.reports.analysis.horizons import HORIZONS
from cplvid.reports.analysis.results import Reader, Result, by_method
from cplvid.reports.export.about import ABOUT, About, source_board
from cplvid.reports.export.boards import Board
from cplvid.reports.export.latex import check_columns, write_latex
from cplvid.reports.export.naming import folder_name
from cplvid.reports.export.page import PAGE, write_report_pages
from cplvid.reports.export.rendering import foreign_page

KEPT = "scores"  # OUT/<board>/scores/<method>/seed<N>
WEIGHTS = ("evaluation.lpips_weights", "evaluation.dinov2_weights")  # paths on the run's machine
FREE_FOOTAGE = ("pushers", "labs", "dmc", "walker", "metaworld")  # other data has terms, or shows people


@dataclass
class Group:
    """Runs that share data, protocol and budget."""

    folder: Path  # the report's own, until it has a name
    runs: dict[tuple[str, int], Result] = field(default_factory=dict)
    source: Path | None = None  # the board of another report that its runs come from

    @property
    def records(self) -> list[RunRecord]:
        return [run.record for run in self.runs.values()]

    def admits(self, run: Result) -> bool:
        return not any(member.record.differences(run.record) for member in self.runs.values())

    def add(self, run: Result) -> None:
        """Of two runs of one method and seed the first counts, so that nobody can pick the better."""
        first = self.runs.setdefault(key := (run.record.method, run.record.seed), run)
        if not first.scores.equals(run.scores):
            warn(f"{run.folder.path} is not ranked: {first.folder.path} is that run, with other scores.")
        elif run.has_footage:
            self.runs[key] = run

    def about(self) -> About:
        """What the report's own board says wins, unless it says nothing."""
        own = About.read(self.folder)
        return About.read(self.source) if self.source and own == About() else own

    def settle_code(self, mix: bool) -> None:
        """Leave out the seeds that other code made than their row's first, or record that they may stay."""
        for method in dict.fromkeys(method for method, _ in self.runs):
            row = [run.record for run in self.runs.values() if run.record.method == method]
            for record, cause in runs_with_other_code(row):
                if mix:
                    record.mixed_with = sorted(set[str]().union(*(one.allowed_code for one in row)))
                else:
                    path = self.runs.pop((method, record.seed)).folder.path
                    warn(f"{path} is not ranked: {cause} within its row. --mix-code averages them.")


def write_report(
    sources: Sequence[Path],
    out: Path,
    read: Reader,
    real_footage: bool = False,
    mix_code: bool = False,
    columns: Sequence[str] = (),
) -> list[Board]:
    """Add the finished runs under `sources` to those that `out` has kept, and write all of their boards."""
    if refusal := foreign_page(out / PAGE, "report"):
        raise UserError(f"{refusal} Choose another --out.")
    groups = grouped(sources, out, read)
    check_columns(columns, (run for group in groups for run in group.runs.values()))
    abouts = [group.about() for group in groups]
    for group in groups:
        if refusal := foreign_page(group.folder / PAGE, "report"):
            raise UserError(f"{refusal} Rename it, as the board's own page goes there.")
        group.settle_code(mix_code)
        if not any(run.record.is_baseline for run in group.runs.values()):
            first = next(iter(group.runs.values()))
            lack = f"{first.folder.path} has no {first.record.settings.baseline} run to be ranked with."
            raise UserError(f"{lack} Name its whole output folder.")
    shown = []
    for group, about in zip(groups, abouts, strict=True):
        if about != About.read(group.folder) or not (group.folder / ABOUT).exists():
            about.write(group.folder)
        board = Board.write(by_method(group.runs.values()), group.folder, with_pdfs=True)
        write_latex(board, group.folder / "leaderboard.tex", columns)
        free = board.reference.record.data.name in FREE_FOOTAGE
        with_footage = {method: run for method, run in board.shown_runs().items() if run.has_footage}
        examples = {method: run.read_footage() for method, run in with_footage.items()}
        for run in group.runs.values():
            is_shown = free and with_footage.get(run.record.method) is run
            keep(run, group.folder / KEPT, examples[run.record.method] if is_shown else None)
        shown.append((board, examples if free or real_footage else {}))
    write_report_pages(shown, out)
    return [board for board, _ in shown]


def grouped(sources: Sequence[Path], out: Path, read: Reader) -> list[Group]:
    groups: list[Group] = []
    kept = kept_runs(out)
    runs = finished_runs(sources, read, kept)
    for run in runs:
        if not (group := next((group for group in groups if group.admits(run)), None)):
            taken, home = {group.folder for group in groups}, kept.get(run.folder.path / RUN_FILE)
            groups.append(group := Group(home if home and home not in taken else out))
        group.add(run)
    # Boards that differ only in a method's own section share their baseline.
    for run, group in product(runs, groups):
        if run.record.is_baseline and group.admits(run):
            group.runs.setdefault((run.record.method, run.record.seed), run)
    for group in groups:
        group.source = source_board(group.runs.values(), sources)
    find_homes(groups, out)
    return groups


def kept_runs(out: Path) -> dict[Path, Path]:
    """Return the board's folder for each run.json that the report holds, once all have their true names."""
    pattern = f"{KEPT}/*/seed*/{RUN_FILE}"
    while sum(move_to_true_name(RunFolder(path.parent)) for path in sorted(out.glob(f"*/{pattern}"))):
        pass  # one run may have waited for another's folder
    places = {unpacked(archive): archive.parent for archive in sorted(out.glob(f"*/{ARCHIVE}"))}
    places |= {scores.parent: scores.parent for scores in sorted(out.glob(f"*/{KEPT}"))}
    return {path.resolve(): board for place, board in places.items() for path in sorted(place.glob(pattern))}


def move_to_true_name(folder: RunFolder) -> bool:
    """A method that has been renamed must leave its folder to the method that now has the name."""
    record = folder.read()
    target = RunFolder.of(folder.path.parents[1], record.method, record.seed).path
    if free := not target.exists():
        os.renames(folder.path, target)
    return free


def find_homes(groups: list[Group], out: Path) -> None:
    """A board that the report has kept stays in its folder, whatever that is called."""
    for group in (group for group in groups if group.folder == out):
        name = folder_name(group.records, (other.records for other in groups if other is not group))
        name = group.source.name if group.source else name
        homes = (out / one for one in chain([name], (f"{name}-{number}" for number in count(2))))
        taken = {other.folder for other in groups}
        group.folder = next(home for home in homes if home not in taken and not home.exists())


def keep(run: Result, folder: Path, examples: Arrays | None) -> None:
    """Copy the run's record, less the paths on its machine, and its scores."""
    copy = RunFolder.of(folder, run.record.method, run.record.seed)
    archive = folder.with_name(ARCHIVE)
    is_packed = archive.exists() and run.folder.path.is_relative_to(unpacked(archive))
    if is_packed or copy.path.resolve() == run.folder.path.resolve():
        return
    if copy.exists() and (holder := copy.read().method) != run.record.method:
        raise UserError(f"{copy.path} is a second run of {holder} with that seed. Delete one of the two.")
    for table in (run.folder.path / SCORES, run.folder.maps, *reported(run.folder)):
        if table.exists():
            copy_whole(table, copy.path / table.name)
    if len(run.horizons):
        write_table(run.horizons, copy.path / HORIZONS)
    if examples:
        examples.write(copy.path / run.footage)
    record = run.record.model_copy(deep=True)
    paths = {key: None for key in record.settings.flat() if key in WEIGHTS}
    record.data.folder, record.settings = "", change_settings(record.settings, paths)
    if record.start:
        record.start.init = ""  # the settings have its hash
    copy.write(record)
