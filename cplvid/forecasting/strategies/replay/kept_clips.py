"""Real clips that a strategy keeps, within a limit in bytes."""

import math

import torch
from torch import Tensor, nn

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.core.tape import drawn
from cplvid.data.augmentation import augmented
from cplvid.data.clips import Clips, ClipShape, from_stored

NOWHERE = -1


class KeptClips(nn.Module):
    """Its tables grow as slots are filled, so that an empty slot counts for no bytes."""

    frames: Tensor  # (clips, T, C, H, W) as stored, not augmented
    actions: Tensor  # (clips, T - 1, A)
    task: Tensor  # (clips,)

    def __init__(self, shape: ClipShape, settings: ForecastingSettings, key: str, **more: Tensor) -> None:
        """The section `key` has the limit. `more` are empty tables for what else is kept of each clip."""
        super().__init__()
        self.shape, self.augmentation, limit = shape, settings.training, getattr(settings, key).bytes
        tables = {
            "frames": shape.stored(torch.empty(0, shape.length, *shape.frame)),
            "actions": torch.empty(0, shape.length - 1, shape.action_size),
            "task": torch.empty(0, dtype=torch.long),
            **shape.stored_sensors(),
        }
        for name, table in (tables | more).items():
            self.register_buffer(name, table)
        clip_bytes = sum(math.prod(table.shape[1:]) * table.itemsize for table in self.buffers())
        self.slots = limit // clip_bytes
        if not self.slots:
            raise UserError(f"{key}.bytes is {limit}, and one clip takes {clip_bytes}. Raise it.")

    def __len__(self) -> int:
        return len(self.frames)

    def grow(self, clips: int) -> None:
        """Make the tables hold so many clips. The caller must fill the new slots."""
        for name, table in list(self.named_buffers()) if clips > len(self) else ():
            setattr(self, name, torch.cat([table, table.new_empty(clips - len(table), *table.shape[1:])]))

    def put(self, slots: Tensor, clips: Clips, **more: Tensor) -> None:
        """Write each clip to its slot. With slots that are all `NOWHERE`, nothing changes."""
        actions = clips.frames.new_empty(len(clips), *self.actions.shape[1:])
        new = {"frames": self.shape.stored(clips.frames), "task": clips.task, **more}
        new |= self.shape.stored_sensors(clips)
        new["actions"] = actions if clips.actions is None else clips.actions
        for name, table in self.named_buffers():
            table[slots] = torch.where(slots[0] == NOWHERE, table[slots], new[name])

    def keep_only(self, slots: Tensor) -> None:
        for name, table in list(self.named_buffers()):
            setattr(self, name, table[slots])

    def draw_slots(self, clips: int) -> Tensor:
        """Draw with replacement, so that a batch has one size however few clips are kept."""
        return drawn(lambda: torch.randint(len(self), (clips,)), self.frames.device)

    def read(self, slots: Tensor, noise: Noise) -> Clips:
        actions = self.actions[slots] if self.actions.shape[2] else None
        sensors = {name: from_stored(self.get_buffer(name)[slots]) for name in self.shape.sensors}
        return Clips(from_stored(self.frames[slots]), actions, self.task[slots], noise, **sensors)

    def sample(self, clips: int) -> Clips:
        """Draw clips as the loop draws real ones: with fresh noise, and augmented as those are."""
        kept = self.read(self.draw_slots(clips), Noise.fresh_on(clips, self.frames.device))
        return augmented(kept, self.augmentation)
