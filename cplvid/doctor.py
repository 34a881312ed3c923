"""`cplvid doctor`."""

from cplvid.core.command import Device, launch_alone, preload
from cplvid.core.console import say
from cplvid.core.errors import UserError


def doctor(device: Device = None) -> None:
    """Check training, decoding and rendering on this machine, and print a report to paste into a bug."""
    preload("cplvid.diagnosis.report")
    from cplvid.diagnosis.report import examine, machine

    say("\n".join(machine()) + "\n")
    failed = []
    for finding in examine(device):
        say(str(finding))
        failed += [finding.check] if finding.verdict == "FAILED" else []
    if failed:
        raise UserError(f"These checks failed: {'; '.join(failed)}.")


if __name__ == "__main__":
    launch_alone(doctor)
