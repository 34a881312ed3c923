"""Which of a task's episodes train, validate and test."""

from collections.abc import Sequence

from cplvid.data.manifest import Side

Use = tuple[Side, bool]  # and whether it validates
TEST: Use = ("test", False)


def split(usable: Sequence[bool]) -> list[Use]:
    """Unusable episodes keep their places, so a loss moves no other, unless it leaves none to test on."""
    uses: list[Use] = []
    training = 0
    for position in range(len(usable)):
        uses.append(TEST if position % 5 == 1 else ("train", training % 10 == 1))
        training += uses[-1] != TEST
    left = [position for position, is_usable in enumerate(usable) if is_usable]
    if len(left) > 1 and all(uses[position] != TEST for position in left):
        plain = [position for position in left if not uses[position][1]]
        validating = [position for position in left if uses[position][1]]
        uses[(plain if len(plain) > 1 else validating)[-1]] = TEST
    return uses
