"""Data sets on the Hugging Face Hub: the metadata first, and then only the files that are read."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from huggingface_hub import HfApi, errors
from huggingface_hub.utils import disable_progress_bars

from cplvid.core.console import Meter, say
from cplvid.core.errors import UserError
from cplvid.data.downloads import cache_folder
from cplvid.data.network import diagnose, retrying
from cplvid.data.sources.lerobot.info import INFO

REVISIONS = ("v3.0", "v2.1", "v2.0", "main")
METADATA = [INFO, "meta/episodes.jsonl", "meta/episodes/*", "meta/tasks.jsonl", "meta/tasks.parquet"]
CONNECTIONS = 8


@dataclass(frozen=True)
class Snapshot:
    repo: str
    commit: str
    root: Path

    def fetch(self, files: Iterable[str]) -> None:
        """A file that the Hub lacks stays missing, and its episodes are skipped."""
        if not (missing := sorted({file for file in files if not (self.root / file).exists()})):
            return
        # One by one, as `snapshot_download` would match every file of the set against every name.
        with asking_for(self.repo), Meter(self.repo) as meter:
            meter.show("download", "files", 0, len(missing))
            pool = ThreadPoolExecutor(CONNECTIONS)
            try:
                for _ in pool.map(lambda file: retrying(partial(self.fetch_one, file), file), missing):
                    meter.advance()
            finally:
                pool.shutdown(cancel_futures=True)

    def fetch_one(self, file: str) -> None:
        with suppress(errors.RemoteEntryNotFoundError):
            HfApi().hf_hub_download(
                self.repo, file, repo_type="dataset", revision=self.commit, cache_dir=cache_folder("lerobot")
            )


def open_snapshot(repo: str) -> Snapshot:
    disable_progress_bars()  # it would draw one for every file
    with asking_for(repo):
        revision, commit, root = retrying(partial(fetch_metadata, repo), repo)
    if not Path(root, INFO).exists():
        raise UserError(f"{repo} on the Hub is no LeRobot data set: it has no {INFO} at {revision}.")
    say(f"{repo}: {revision} is kept in {root}. Its terms are on its page on the Hub.")
    return Snapshot(repo, commit, Path(root))


def fetch_metadata(repo: str) -> tuple[str, str, str]:
    """A version is a tag or a branch. Its commit is asked for by name, so that all files belong together."""
    refs = HfApi().list_repo_refs(repo, repo_type="dataset")
    names = {ref.name for ref in (*refs.branches, *refs.tags)}
    revision = next((name for name in REVISIONS if name in names), "main")
    # An annotated tag's `target_commit` is the tag's own hash.
    commit = HfApi().dataset_info(repo, revision=revision, expand=["sha"]).sha or revision
    root = HfApi().snapshot_download(
        repo, repo_type="dataset", revision=commit, allow_patterns=METADATA, cache_dir=cache_folder("lerobot")
    )
    return revision, commit, root


@contextmanager
def asking_for(repo: str) -> Iterator[None]:
    sign_in = "sign in with `hf auth login`"
    try:
        yield
    except errors.GatedRepoError as error:
        raise UserError(f"{repo} is gated. Accept its terms on the Hub, and {sign_in}.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"There is no folder {repo}, and the Hub has no data set of that name. "
            f"Check --source, or if it is private, {sign_in}."
        ) from error
    except Exception as error:  # the Hub's HTTP library, and so its errors, differ from version to version
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        fault = diagnose(error) or f"{cause}. Check --source, or repeat the command to go on."
        raise UserError(
            f"There is no folder {repo}, and it could not be downloaded from the Hub: {fault}"
        ) from error
