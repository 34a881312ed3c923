"""Which columns of an action file say when or where a row was logged, going by their names."""

import re

# Any name with one of these words is a time.
TIMES = re.compile(
    r"(?:date|wall|sim|sys|unix|ros|local|gps|utc|epoch|frame)?time(?:stamp|code)?s?"
    r"|t?stamp|date|clock|utc|elapsed|monotonic|zeit(?:stempel)?"
)
# These count only among themselves, as `left_index` is a finger and `step_size` may be an action.
COUNTERS = {
    *("t", "ts", "dt", "pts", "epoch", "unix", "millis", "micros", "nanos", "hour", "minute", "second"),
    *("sec", "nsec", "usec", "msec", "nanosec", "millisecond", "microsecond", "nanosecond", "ms", "ns"),
    *("index", "idx", "ind", "id", "no", "nr", "num", "number", "count", "counter", "seq", "sequence"),
    *("frame", "step", "timestep", "tick", "row", "line", "sample", "iter", "iteration", "unnamed", "level"),
    *("episode", "ep", "trial", "take", "run", "traj", "trajectory", "image", "img", "file", "filename"),
}
QUALIFIERS = {
    *("s", "us", "n", "i", "in", "of", "since", "start", "end", "abs", "rel", "global", "local", "total"),
    *("video", "clip", "cam", "camera", "task", "env", "sim", "wall", "host", "recv", "header", "field"),
}
# Alone, these are as likely to be commands.
UNSURE = {"take", "run", "line", "level"}
JOINED = re.compile(r"(frame|step|row|episode|image|img|seq)(id|idx|index|no|nr|num|number|count)")


def is_bookkeeping(name: str) -> bool:
    """Say whether a column of this name holds times or indices. An unnamed one is pandas's index."""
    if name.strip().casefold() in ("", "#", "i", "n", "level_0"):
        return True
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    if any(map(TIMES.fullmatch, re.findall(r"[^\W\d_]+", spaced))):
        return True
    if re.fullmatch(r"(?:t|index|id)[\W_]*\d+\W*", spaced):  # one of several joints
        return False
    words = re.findall(r"[^\W\d_]+", JOINED.sub(r"\1 \2", re.sub(r"[\[(].*", "", spaced)))
    words = [word[:-1] if word.endswith("s") and word[:-1] in COUNTERS - {"t"} else word for word in words]
    return bool({*words} & (COUNTERS - UNSURE)) and {*words} <= COUNTERS | QUALIFIERS
