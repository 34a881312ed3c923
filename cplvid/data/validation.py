"""Which training videos validate. Data that is tested on other persons is validated on whole persons too.

The shards of such data mark the last range of each training video, whose person a method has also learned.
"""

from collections.abc import Collection, Mapping


def is_validation(position: int) -> bool:
    """Say whether a task's training recording, counted from 0, is among the tenth that validates."""
    return position % 10 == 9


def person_in(video: str) -> str:
    return video.partition("_")[0]


def whole_persons(videos: Mapping[str, Collection[str]]) -> set[str]:
    """Choose among each task's training `videos`: every tenth person's, and more if a task has none.

    Every task keeps a video to train on. One that has no person to spare gives up a video, if it has two.
    """
    everyone = sorted({person_in(video) for own in videos.values() for video in own})
    casts = [{person_in(video) for video in videos[task]} for task in sorted(videos) if videos[task]]
    left_out: set[str] = set()

    def leave_out_one(candidates: list[str]) -> None:
        spare = [one for one in candidates if all(cast - left_out - {one} for cast in casts)]
        left_out.update(spare[:1])

    for place, person in enumerate(everyone):
        if is_validation(place):
            leave_out_one([person])
    for cast in casts:
        if not cast & left_out:
            leave_out_one(sorted(cast))
    held = set[str]()
    for own in videos.values():
        held.update([video for video in own if person_in(video) in left_out] or sorted(own)[1:2])
    return held
