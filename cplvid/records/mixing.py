"""A row is the mean of one method's seeds, so they must come from one code, unless the user allows more."""

from pathlib import Path

from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.records.code import Code
from cplvid.records.run import RunFolder, RunRecord


def runs_with_other_code(row: list[RunRecord]) -> list[tuple[RunRecord, str]]:
    """Return the runs that may not be averaged with the row's first, each with the cause.

    A baseline learns nothing, and a run from before format 6 does not say what made it.
    """
    if not (known := [record for record in row if record.code and not record.is_baseline]):
        return []
    first = known[0]
    allowed = max((one.allowed_code for one in known if first.code_keys <= one.allowed_code), key=len)
    return [
        (record, code.change_from(first.code[-1]))
        for record in known
        for code in [code for code in record.code if code.key not in allowed][:1]
    ]


def check_code(out: Path, ours: list[RunRecord], overwrite: bool, mix: bool) -> None:
    """Refuse to add to a method's row with other code than made it, unless that is or was allowed."""
    seeds, [now] = {record.seed for record in ours}, ours[0].code
    stored = stored_row(out, ours[0], seeds if overwrite else set())
    adds = bool(seeds - {one.seed for one in stored.values() if one.finished})
    if adds and not all(one.code for one in stored.values()):
        warn(f"Earlier runs of {ours[0].method} do not record their code, so it is taken to be the same.")
    made = [(folder, code) for folder, one in stored.items() for code in one.code]
    if not (others := [(folder, code) for folder, code in made if code.key != now.key]):
        return
    keys = {now.key, *(code.key for _, code in others)}
    finding = f"{others[0][0].path} was made with other code: {now.change_from(others[0][1])}."
    if mix or any(keys <= one.allowed_code for one in stored.values()):
        record_mixing(ours, stored, keys)
    # An upgrade of cplvid leaves finished runs as they are, but whoever edits a method expects new scores.
    elif adds or now.edited_plugins(code for _, code in made):
        raise UserError(
            f"{finding} Choose another --out, run all of its seeds again with --overwrite, "
            "or add --mix-code if the change cannot move a score."
        )
    else:
        warn(f"{finding} Its scores stay as they are.")


def record_mixing(ours: list[RunRecord], stored: dict[RunFolder, RunRecord], keys: set[str]) -> None:
    for record in ours:
        record.mixed_with = sorted(keys)
        for folder, begun in ((folder, one) for folder, one in stored.items() if one.seed == record.seed):
            unchanged = begun.finished or record.code_keys <= begun.code_keys
            folder.update(code=begun.code + ([] if unchanged else record.code), mixed_with=sorted(keys))


def stored_row(out: Path, record: RunRecord, left_out: set[int]) -> dict[RunFolder, RunRecord]:
    """Return the runs in `out` that would share the record's row."""
    row, home = {}, RunFolder.of(out, record.home, record.seed).path.parent
    for folder in (one for one in RunFolder.all_in(out) if one.path.parent == home):
        try:
            stored = folder.read(type(record.settings))
        except UserError:
            continue  # it is not ranked, and the summary says why
        if stored.seed not in left_out and not stored.differences(record):
            row[folder] = stored
    return row


def warn_of_edits(record: RunRecord) -> None:
    """A finished run's weights are about to be loaded into its method's classes as they are now."""
    if edited := Code.of(record.name).edited_plugins(record.code):
        warn(f"The source of {' and '.join(edited)} has changed since the run, so its results may too.")
