"""Exported models on the Hugging Face Hub.

The library's `ModelHubMixin` is not used. It writes a constructor's arguments, which are local paths, into
the config, passes a stranger's config back to that constructor, and deletes a folder's own config.json.
"""

from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi

from cplvid.core.errors import UserError
from cplvid.forecasting.sharing.config import read_config
from cplvid.ingest.downloads.models import explaining_hub, find_model


def locate(
    name: str | Path,
    revision: str | None,
    local_files_only: bool,
    token: str | None,
    cache: str | Path | None,
) -> Path:
    return find_model(
        name, revision, check=read_config, local_files_only=local_files_only, token=token, cache_dir=cache
    )


def push(repo: str, files: Mapping[str, bytes], private: bool, token: str | None, message: str) -> str:
    hub = HfApi(token=token)
    with explaining_hub(f"The model could not be pushed to {repo}"):
        repo = hub.create_repo(repo, private=private, exist_ok=True).repo_id
        if private and not hub.model_info(repo).private:  # one that exists keeps its visibility
            raise UserError(f"{repo} is public. Pass private=False to publish the model there.")
        additions = [CommitOperationAdd(name, content) for name, content in files.items()]
        return hub.create_commit(repo, additions, commit_message=message).commit_url
