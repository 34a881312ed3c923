"""Messages and progress bars."""

import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import ClassVar, Self, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

# Paths and task names are the user's text, so nothing printed is read as markup.
stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

LINE_SECONDS = 60.0
Item = TypeVar("Item")


def say(message: str) -> None:
    stdout.print(message)


def note(message: str, style: str | None = None) -> None:
    """Say what is no part of a command's output."""
    if not stdout.quiet:
        # The display of the bars would draw over a line that it does not know of.
        beside_bars = Meter.open and stdout.is_terminal and stderr.is_terminal
        (stdout if beside_bars else stderr).print(message, style=style)


def warn(message: str) -> None:
    note(f"Warning: {message}", "yellow")


class Meter:
    """A bar with time left for each activity. A log file, which shows no bars, gets a line a minute.

    Meters that are open at the same time share one display.
    """

    open: ClassVar[list["Meter"]] = []
    progress: Progress

    def __init__(self, title: str) -> None:
        self.title = title
        self.bars: dict[str, TaskID] = {}
        self.printed_at = time.monotonic()

    def __enter__(self) -> Self:
        self.progress = self.open[0].progress if self.open else new_display()
        self.open.append(self)
        self.progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.open.remove(self)
        if not self.open:
            return self.progress.stop()
        ended = [bar for bar in self.progress.tasks if bar.id in self.bars.values()]
        for bar in ended:
            self.progress.remove_task(bar.id)
        return stdout.print(self.progress.make_tasks_table(ended), soft_wrap=False)

    def show(self, activity: str, subject: str, done: int, total: int) -> None:
        if activity not in self.bars:
            self.bars[activity] = self.progress.add_task("", completed=done)
        self.current = self.bars[activity]
        description = f"{self.title}: {activity} {subject}"
        self.progress.update(self.current, description=description, completed=done, total=total)
        self.print_line_if_due()

    def advance(self, amount: int = 1) -> None:
        """Advance the bar that was last shown."""
        self.progress.advance(self.current, amount)
        self.print_line_if_due()

    def counting(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            yield item
            self.advance()

    def print_line_if_due(self) -> None:
        if stdout.is_terminal or time.monotonic() - self.printed_at < LINE_SECONDS:
            return
        [bar] = (bar for bar in self.progress.tasks if bar.id == self.current)
        self.printed_at = time.monotonic()
        left = f", {timedelta(seconds=bar.time_remaining)} left" if bar.time_remaining else ""
        say(f"{bar.description} {bar.completed:.0f}/{bar.total}{left}")


def new_display() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=stdout,
        refresh_per_second=2,
        speed_estimate_period=600,
    )
