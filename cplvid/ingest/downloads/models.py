"""A model's config and weights, in a folder or from the Hugging Face Hub."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import errors, hf_hub_download

from cplvid.core.errors import UserError
from cplvid.ingest.downloads.transfer import root_cause

FILES = CONFIG, WEIGHTS = "config.json", "model.safetensors"
SIGN_IN = "sign in with `hf auth login`"


def find_model(name: str | Path, revision: str | None, **options: Any) -> Path:
    """Return the folder of that name, or else the download of the Hub's OWNER/NAME."""
    if (folder := Path(name).expanduser()).is_dir():
        if revision:
            raise UserError(f"{name} is a folder, and only a model on the Hub has a revision.")
        return folder
    if isinstance(name, Path) or name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise UserError(f"There is no folder {name}. Name a model's folder, or a Hub id as OWNER/NAME.")
    with explaining_hub(f"There is no folder {name}, and it could not be downloaded"):
        return download_model(name, revision, **options)


def download_model(
    repo: str, revision: str | None, check: Callable[[Path], object] = str, **options: Any
) -> Path:
    """Return the folder, which is named after its commit. For a commit in the cache, no host is asked."""
    fetch = partial(hf_hub_download, repo, **options)
    folder = Path(str(fetch(CONFIG, revision=revision))).parent
    check(folder / CONFIG)  # before weights are fetched that may be large and of no use
    fetch(WEIGHTS, revision=folder.name)  # by the commit, so that the two belong together
    return folder


@contextmanager
def explaining_hub(failure: str) -> Iterator[None]:
    causes = {
        errors.GatedRepoError: f"it is gated. Accept its terms on the Hub, and {SIGN_IN}",
        errors.RepositoryNotFoundError: f"the Hub shows you no such model. Check the name, or {SIGN_IN}",
        errors.RevisionNotFoundError: "it has no such revision",
        errors.RemoteEntryNotFoundError: f"it lacks {CONFIG} or {WEIGHTS}",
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
