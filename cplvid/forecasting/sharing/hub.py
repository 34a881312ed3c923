"""Exported models on the Hugging Face Hub.

The library's `ModelHubMixin` is not used. It writes a constructor's arguments, which are local paths, into
the config, passes a stranger's config back to that constructor, and deletes a folder's own config.json.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, errors

from cplvid.core.errors import UserError
from cplvid.forecasting.sharing.config import CONFIG, WEIGHTS, read_config
from cplvid.ingest.downloads.transfer import root_cause

SIGN_IN = "sign in with `hf auth login`"


def locate(
    name: str | Path,
    revision: str | None,
    local_files_only: bool,
    token: str | None,
    cache: str | Path | None,
) -> Path:
    """Return the folder of that name, or else the download of the Hub's OWNER/NAME."""
    if Path(name).is_dir():
        if revision:
            raise UserError(f"{name} is a folder, and only a model on the Hub has a revision.")
        return Path(name)
    if isinstance(name, Path) or name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise UserError(f"There is no folder {name}. Name an exported one, or a Hub id as OWNER/NAME.")
    fetch = partial(
        HfApi(token=token).hf_hub_download, name, cache_dir=cache, local_files_only=local_files_only
    )
    with explaining_hub(f"There is no folder {name}, and it could not be downloaded"):
        folder = Path(str(fetch(CONFIG, revision=revision))).parent
        read_config(folder / CONFIG)  # before weights are fetched that may be large and of no use
        fetch(WEIGHTS, revision=folder.name)  # by the commit, so that the two belong together
    return folder


def push(repo: str, files: Mapping[str, bytes], private: bool, token: str | None, message: str) -> str:
    hub = HfApi(token=token)
    with explaining_hub(f"The model could not be pushed to {repo}"):
        repo = hub.create_repo(repo, private=private, exist_ok=True).repo_id
        if private and not hub.model_info(repo).private:  # one that exists keeps its visibility
            raise UserError(f"{repo} is public. Pass private=False to publish the model there.")
        additions = [CommitOperationAdd(name, content) for name, content in files.items()]
        return hub.create_commit(repo, additions, commit_message=message).commit_url


@contextmanager
def explaining_hub(failure: str) -> Iterator[None]:
    causes = {
        errors.GatedRepoError: f"it is gated. Accept its terms on the Hub, and {SIGN_IN}",
        errors.RepositoryNotFoundError: f"the Hub shows you no such model. Check the name, or {SIGN_IN}",
        errors.RevisionNotFoundError: "it has no such revision",
        errors.RemoteEntryNotFoundError: f"an exported model has {CONFIG} and {WEIGHTS}, and it lacks one",
        errors.LocalEntryNotFoundError: "it is not in the cache, and the Hub was not reached",
    }
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the Hub's HTTP library, and so its errors, differ from version to version
        cause = next((text for kind, text in causes.items() if isinstance(error, kind)), root_cause(error))
        if getattr(getattr(error, "response", None), "status_code", 0) in (401, 403) and SIGN_IN not in cause:
            cause = f"the Hub refused it. With a token that allows it, {SIGN_IN}"
        raise UserError(f"{failure}: {cause}.") from error
