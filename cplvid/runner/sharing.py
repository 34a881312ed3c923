"""An output folder that several commands use at once, as the jobs of a cluster's array do."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

from cplvid.core import ranks
from cplvid.core.console import say
from cplvid.core.errors import UserError
from cplvid.core.locks import holding, taking_turns
from cplvid.records.output import claim_folders, comparable_runs
from cplvid.records.run import RunFolder, RunRecord


@dataclass(frozen=True)
class SharedOutput:
    """A run has one owner. Every command needs the baseline and the summary, so at those they take turns."""

    out: Path
    records: list[RunRecord]  # this command's
    mix_code: bool = False

    def run_all(
        self,
        run: Callable[[list[RunRecord]], None],
        overwrite: bool,
        heading: str,
        summarise: Callable[[list[RunFolder]], None],
    ) -> None:
        """The leader hands `summarise` the comparable runs, while no other command can change them."""
        first, baselines = self.records[0], [record for record in self.records if record.is_baseline]
        with self.owning_runs():
            with self.turn_at_baselines():
                self.claim(overwrite)
                say(heading)
                run(baselines)
            run([record for record in self.records if not record.is_baseline])
            with self.turn_at_baselines():
                run(self.undone(baselines))  # by another command's --overwrite
                with self.turn_at_folder():
                    ranks.on_leader(lambda: summarise(comparable_runs(self.out, first, self.records)))

    def owning_runs(self) -> AbstractContextManager[object]:
        refusals = {
            folder.lock: UserError(
                f"Another command is running {folder.path}. "
                "Let it finish, or choose other --methods, --seeds or --out."
            )
            for folder in self.folders(baselines=False)
        }
        return held_by_leader(holding(refusals))

    def turn_at_baselines(self) -> AbstractContextManager[object]:
        return held_by_leader(taking_turns(folder.lock for folder in self.folders(baselines=True)))

    def turn_at_folder(self) -> AbstractContextManager[object]:
        return held_by_leader(taking_turns([self.out / ".lock"]))

    def claim(self, overwrite: bool) -> None:
        with self.turn_at_folder():
            ranks.on_leader(lambda: claim_folders(self.out, self.records, overwrite, self.mix_code))

    def undone(self, records: list[RunRecord]) -> list[RunRecord]:
        def look() -> list[RunRecord]:
            claim_folders(self.out, records, overwrite=False)
            folders = [(record, RunFolder.of(self.out, record.home, record.seed)) for record in records]
            return [record for record, folder in folders if not (folder.exists() and folder.read().finished)]

        return ranks.on_leader(look)

    def folders(self, baselines: bool) -> list[RunFolder]:
        chosen = [record for record in self.records if record.is_baseline == baselines]
        return [RunFolder.of(self.out, record.home, record.seed) for record in chosen]


def held_by_leader(lock: AbstractContextManager[None]) -> ExitStack:
    with ExitStack() as held:
        ranks.on_leader(lambda: held.enter_context(lock))
        return held.pop_all()
