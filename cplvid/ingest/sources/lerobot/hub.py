"""Data sets on the Hugging Face Hub: the metadata first, and then only the files that are read.

Embedded images lie in the tables, so they are downloaded for every camera and language task. A repeat fetches
only what is missing, but still asks the Hub for the commit.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, errors
from huggingface_hub.utils import build_hf_headers, disable_progress_bars, hf_raise_for_status, http_backoff

from cplvid.core.console import Meter, say
from cplvid.core.errors import UserError
from cplvid.ingest.downloads.cache import cache_folder
from cplvid.ingest.downloads.transfer import root_cause
from cplvid.ingest.sources.lerobot.finding import PREFIX, REVISIONS, best_snapshot
from cplvid.ingest.sources.lerobot.info import INFO, read_info
from cplvid.ingest.wording import some

CONNECTIONS = 8
GO_ONLINE = "Unset HF_HUB_OFFLINE to download from the Hub."


@dataclass(frozen=True)
class Snapshot:
    repo: str
    commit: str
    root: Path
    tables: tuple[str, ...] = ()  # the shared ones, any of which may hold an episode that is listed elsewhere

    def fetch(self, files: Iterable[str]) -> None:
        """A file that the Hub lacks stays missing, and its episodes are skipped."""
        absent = self.root.parent.parent / ".no_exist" / self.commit  # where the library notes such files
        missing = sorted(
            {file for file in files if not ((self.root / file).exists() or (absent / file).exists())}
        )
        if not missing:
            return
        if constants.HF_HUB_OFFLINE:
            raise UserError(f"The cache lacks {some(missing)} of {self.repo}. {GO_ONLINE}")
        # One by one, as `snapshot_download` would match every file of the set against every name.
        with asking_for(self.repo), Meter(self.repo) as meter:
            meter.show("download", "files", 0, len(missing))
            pool = ThreadPoolExecutor(CONNECTIONS)
            try:
                for _ in pool.map(self.fetch_one, missing):
                    meter.advance()
            finally:
                pool.shutdown(cancel_futures=True)

    def fetch_one(self, file: str) -> None:
        """The library has its own time limits and retries here, and waits out a rate limit."""
        with suppress(errors.RemoteEntryNotFoundError):
            HfApi().hf_hub_download(
                self.repo, file, repo_type="dataset", revision=self.commit, cache_dir=cache_folder("lerobot")
            )


def open_snapshot(repo: str) -> Snapshot:
    folder = cache_folder("lerobot") / (PREFIX + repo.replace("/", "--"))
    if constants.HF_HUB_OFFLINE:
        if not (root := best_snapshot(folder)):
            raise UserError(
                f"There is no folder {repo}, and it could not be downloaded from the Hub: "
                f"it is not in the cache. {GO_ONLINE}"
            )
        say(f"{repo}: HF_HUB_OFFLINE is set, so the copy in {root} is read.")
        return Snapshot(repo, root.name, root)
    disable_progress_bars()  # it would draw one for every file
    refs = ask(repo, "refs")
    versions = {ref["name"] for ref in (*refs["branches"], *refs["tags"])}
    revision = next((name for name in REVISIONS if name in versions), "main")
    # Every file is asked for by commit, so that all belong together. A tag's own hash is not that.
    commit = ask(repo, f"revision/{revision}", expand="sha")["sha"]
    copy = Snapshot(repo, commit, folder / "snapshots" / commit)
    copy.fetch([INFO])
    if not (copy.root / INFO).exists():
        raise UserError(f"{repo} on the Hub is no LeRobot data set: it has no {INFO} at {revision}.")
    if (info := read_info(copy.root)).shares_files:
        files = [file["rfilename"] for file in ask(repo, f"revision/{commit}", expand="siblings")["siblings"]]
        copy.fetch(["meta/tasks.parquet", *(file for file in files if file.startswith("meta/episodes/"))])
        copy = replace(copy, tables=tuple(file for file in files if fnmatchcase(file, info.data_pattern)))
    else:
        copy.fetch(["meta/episodes.jsonl", "meta/tasks.jsonl"])
    (folder / "refs").mkdir(exist_ok=True)
    (folder / "refs" / revision).write_text(commit, encoding="utf-8")  # for a later command without a network
    say(f"{repo}: {revision} is kept in {copy.root}. Its terms are on its page on the Hub.")
    return copy


def ask(repo: str, path: str, **parameters: str) -> Any:
    """`HfApi` does not retry these requests, and gives some no time limit. Being offline is not retried."""
    with asking_for(repo):
        answer = http_backoff(
            "GET",
            f"{constants.ENDPOINT}/api/datasets/{repo}/{path}",
            retry_on_exceptions=(),
            params=parameters,
            headers=build_hf_headers(),
            timeout=constants.HF_HUB_ETAG_TIMEOUT,
        )
        hf_raise_for_status(answer)
        return answer.json()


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
        raise UserError(
            f"There is no folder {repo}, and it could not be downloaded from the Hub: {root_cause(error)}. "
            "Check --source, or repeat the command to go on."
        ) from error
