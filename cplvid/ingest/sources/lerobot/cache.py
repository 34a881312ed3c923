"""The Hub's cache, which LeRobot uses too: a data set is in `datasets--OWNER--NAME/snapshots/COMMIT`."""

from pathlib import Path

from cplvid.ingest.sources.lerobot.info import INFO

REVISIONS = ("v3.0", "v2.1", "v2.0", "main")
PREFIX = "datasets--"


def repo_folder(cache: Path, repo: str) -> Path:
    return cache / (PREFIX + repo.replace("/", "--"))


def best_snapshot(folder: Path) -> Path | None:
    """Return the copy at the highest of the versions that a repository's folder names, or else the latest."""
    copies = [path.parent.parent for path in folder.glob(f"snapshots/*/{INFO}")]
    refs = [folder / "refs" / revision for revision in REVISIONS]
    commits = [ref.read_text(encoding="utf-8").strip() for ref in refs if ref.is_file()]
    named = (copy for commit in commits for copy in copies if copy.name == commit)
    return next(named, None) or max(copies, key=lambda copy: copy.stat().st_mtime_ns, default=None)


def naming_parts(path: Path) -> tuple[str, ...]:
    """Return the parts of the path, with a cached copy's owner and name in place of its commit."""
    if path.parent.name == "snapshots" and (repo := path.parent.parent).name.startswith(PREFIX):
        return (*repo.parent.parts, *repo.name.removeprefix(PREFIX).split("--", 1))
    return path.parts
