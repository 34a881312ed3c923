"""What a run and an exported model say of a backbone, in place of its weights."""

from pydantic import BaseModel


class BackboneRecord(BaseModel, frozen=True):
    name: str = ""  # its Hub id. It is blank for a folder, whose path may be private, and so is the commit
    commit: str = ""
    sha256: str  # of its config and weights, so a downloaded copy is the same backbone
    weights: int = 0

    @property
    def label(self) -> str:
        place = f"{self.name or 'a model'} at revision {self.commit}" if self.commit else "a local folder"
        return f"{place} (hash {self.sha256[:12]})"
