"""The seeds of a row share their revisions and their plug-ins' source, unless the user allows more."""

from pathlib import Path

from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.core.sources import file_of
from cplvid.records.code import Code
from cplvid.records.run import RunFolder, RunRecord


def runs_with_other_code(row: list[RunRecord]) -> list[tuple[RunRecord, str]]:
    """Return the runs that may not be averaged with the row's first, each with the cause.

    A baseline learns nothing, and a run from before format 6 does not say what made it.
    """
    if not (known := [record for record in row if record.code and not record.is_baseline]):
        return []
    first = known[0]
    allowed = max((keys for keys in allowed_mixtures(known) if first.code_keys <= keys), key=len)
    return [
        (record, code.change_from(first.code[-1]))
        for record in known
        for code in [code for code in record.code if code.key not in allowed][:1]
    ]


def allowed_mixtures(row: list[RunRecord]) -> list[set[str]]:
    """Return, for each run, the keys of the code that it may be averaged with."""
    made = [code for record in row for code in record.code]
    return [
        one.allowed_code | {code.key for code in made if code.former_key in one.mixed_with} for one in row
    ]


def check_code(out: Path, ours: list[RunRecord], overwrite: bool, mix: bool) -> None:
    """Refuse to add to a method's row with other code than made it, unless that is or was allowed."""
    seeds, [now] = {record.seed for record in ours}, ours[0].code
    stored = stored_row(out, ours[0], seeds if overwrite else set())
    adds = bool(seeds - {one.seed for one in stored.values() if one.finished})
    if (adds or now.plugins) and any(assumed_code(one, now) != one.code for one in stored.values()):
        warn(f"The code of {ours[0].method}'s earlier runs cannot be checked. It is taken to be the same.")
    made = [(folder, code) for folder, one in stored.items() for code in assumed_code(one, now)]
    others = [(folder, code) for folder, code in made if code.key != now.key]
    keys = {now.key, *(code.key for _, code in others)}
    if not others or mix or any(keys <= allowed for allowed in allowed_mixtures([*stored.values()])):
        if adds or others:
            record_code(ours, stored, sorted(keys) if others else [])
        return
    finding = f"{others[0][0].path} was made with other code: {now.change_from(others[0][1])}."
    # A revision leaves finished runs as they are, but whoever edits a method expects new scores.
    if adds or now.edited_plugins(code for _, code in made):
        raise UserError(
            f"{finding} Choose another --out, run all of its seeds again with --overwrite, "
            "or add --mix-code if the change cannot move a score."
        )
    warn(f"{finding} Its scores stay as they are.")


def record_code(ours: list[RunRecord], stored: dict[RunFolder, RunRecord], mixed_with: list[str]) -> None:
    """Note today's code in the runs that resume, and any mixture in all of this command's runs."""
    seeds, [now] = {record.seed for record in ours}, ours[0].code
    for record in ours:
        record.mixed_with = mixed_with
    for folder, one in stored.items():
        code = assumed_code(one, now) if one.code else []
        if one.seed in seeds and not one.finished:
            code = joined(assumed_code(one, now), [now])
        allowed = mixed_with if mixed_with and one.seed in seeds else one.mixed_with
        if (code, allowed) != (one.code, one.mixed_with):
            folder.update(code=code, mixed_with=allowed)


def assumed_code(record: RunRecord, now: Code) -> list[Code]:
    """Return a run's code, with today's hash for each plug-in that the record cannot be checked against.

    No hash is recorded before format 6, and a notebook's class was hashed otherwise before format 10.
    """
    if not record.code:
        return [Code(version=record.versions.get("cplvid", ""), plugins=now.plugins)]
    cells = {name: source for name, source in now.plugins.items() if not file_of(name)}
    return [
        Code(version=one.version, commit=one.commit, plugins=one.plugins | cells)
        if one.source and cells
        else one
        for one in record.code
    ]


def joined(earlier: list[Code], later: list[Code]) -> list[Code]:
    return earlier + [code for code in later if code not in earlier]


def stored_row(out: Path, record: RunRecord, left_out: set[int]) -> dict[RunFolder, RunRecord]:
    """Return the runs in `out` that would share the record's row."""
    row, home = {}, RunFolder.of(out, record.home, record.seed).path.parent
    for folder in (one for one in RunFolder.all_in(out) if one.path.parent == home):
        try:
            stored = folder.read(type(record.settings))
        except UserError:
            continue  # it is not ranked, and the summary says why
        # A run that goes on as its row was begun has the row's settings, whatever its recipe now says.
        alike = stored.method == record.method and not stored.differences(record, exact=True)
        if alike and stored.seed not in left_out:
            row[folder] = stored
    return row


def warn_of_edits(record: RunRecord) -> None:
    """A finished run's weights are about to be loaded into its method's classes as they are now."""
    now = Code.of(record.name)
    if edited := now.edited_plugins(assumed_code(record, now)):
        warn(f"The source of {' and '.join(edited)} has changed since the run, so its results may too.")
