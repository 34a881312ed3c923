"""Finding the held-out videos that a starting model has already learned from."""

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.console import warn
from cplvid.data.leaks.search import Search
from cplvid.data.manifest import Split
from cplvid.data.splits import Sides
from cplvid.data.streams import Stream
from cplvid.forecasting.continuing import Videos, only_held_out
from cplvid.forecasting.inputs import trained_sequences
from cplvid.forecasting.start.source import Source


def seen_by(source: Source, stream: Stream, split: Split) -> Videos:
    """The source notes the copies that are found, so that a run resumes without the source's data."""
    videos = {(task.name, one.source) for task in stream.scored for one in task.held_out}
    same_data = source.fingerprint == stream.manifest.fingerprint
    seen = only_held_out(stream, {*source.videos})
    if (split, source.split) == ("val", "test"):  # its training took in the validation side
        seen = {*source.videos} or {one for one in videos if same_data and one[0] in source.tasks}
    source.copies = sorted({*source.copies, *copies_in(stream, source, split)})
    # No run trains on its data's test side. But its start may have, and validation depends on `hold_out`.
    if not (source.lists_all_videos or (same_data and split == "test" and not source.inherits)):
        warn(
            f"{source.name} does not list all the videos that it was trained on, so cplvid cannot check that "
            f"the {split} clips are new to it."
        )
    if seen := (seen | {*source.copies}) & videos:
        warn(f"{source.name} has learned from {len(seen):,} of the {split} videos, such as {min(seen)[1]}.")
    return seen


def copies_in(stream: Stream, source: Source, split: Split) -> Videos:
    """`prepare` has compared the tasks of this data. The source's own is compared if it is at hand."""
    manifest, record = stream.manifest, source.record
    sides = {task.name: Sides([], [*task.held_out]) for task in stream.scored}
    others = {*source.tasks} - sides.keys()  # the stream has left out the clips that its own tasks share
    shared = [one for one in manifest.shared.get(split, ()) if one.trained_in in others and one.task in sides]
    if record and source.fingerprint != manifest.fingerprint:
        assert isinstance(record.settings, ForecastingSettings)
        if earlier := trained_sequences(record.data, record.settings, manifest):
            both = sides | {"": Sides(earlier, [])}
            shared += Search([both], manifest.value_range).shared(both)
    places = {(one.task, one.sequence) for one in shared}
    held_out = ((task, place, one) for task in sides for place, one in enumerate(sides[task].held_out))
    return {(task, one.source) for task, place, one in held_out if (task, place) in places}
