"""The revisions of the built-in methods. Runs of different revisions are neither resumed nor averaged."""

# Raise an entry when a change moves results. A missing one is 0. The key is a kind, such as "control", or a
# kind and one of its models, strategies or methods, such as "forecasting/ewc".
REVISIONS: dict[str, int] = {"control/replay": 1}


def revisions_of(kind: str, *names: str) -> dict[str, int]:
    """Return the entries that apply to a run. A name may be a stack, such as `ewc+rehearsal`."""
    stacked = f"+{'+'.join(names)}+"  # not split, since `der++` ends in that sign
    return {
        key: revision
        for key, revision in sorted(REVISIONS.items())
        if key == kind or (key.startswith(f"{kind}/") and f"+{key.partition('/')[2]}+" in stacked)
    }
