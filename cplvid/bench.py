"""`cplvid bench`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from cplvid.core.command import Device, launch_alone, names
from cplvid.core.console import say
from cplvid.core.errors import UserError


def bench(
    out: Annotated[Path, Option(help="The CSV file to write.")] = Path("runs", "bench.csv"),
    cases: Annotated[str | None, Option(help="As in train_fast,ssim. By default, all that can run.")] = None,
    rounds: Annotated[int, Option(min=1, help="How often each case is timed.")] = 3,
    growth: Annotated[
        bool, Option("--growth", help="Instead, measure time and memory on ten times the clips.")
    ] = False,
    device: Device = None,
    long_stream: Annotated[
        bool, Option("--long-stream", help="Instead, measure whole runs of 5 and of 50 tasks.")
    ] = False,
    compile: Annotated[bool, Option(help="Whether training on CUDA may be compiled.")] = True,
    profile: Annotated[
        bool, Option("--profile", help="Also write each case's slowest kernels, beside --out.")
    ] = False,
    live: Annotated[
        bool, Option("--live", help="Instead, set the live learner beside `run` over 20,000 frames.")
    ] = False,
    seed: Annotated[int | None, Option(min=0, help="Of --live. By default, 0.")] = None,
) -> None:
    """Time the code against the reference implementation, and check that they agree. Use an idle machine."""
    if growth and cases is not None:
        raise UserError("--growth has no --cases. Leave one of them out.")
    if long_stream and (growth or cases is not None):
        raise UserError("--long-stream goes with neither --growth nor --cases. Leave one of them out.")
    if (growth or long_stream) and (profile or not compile):
        raise UserError("--profile and --no-compile go with neither --growth nor --long-stream.")
    if live and (growth or long_stream or profile or not compile or cases is not None):
        raise UserError("--live goes only with --seed, --device and --out. Leave the other options out.")
    if seed is not None and not live:
        raise UserError("Only --live takes a --seed.")
    if out.is_dir():
        raise UserError(f"{out} is a folder. Name a file in --out, such as {out / 'bench.csv'}.")
    out.parent.mkdir(parents=True, exist_ok=True)

    import pandas as pd

    from cplvid.core.device import set_up_device
    from cplvid.records.scores import write_table
    from cplvid.speed.growth import measure_growth, measure_long_streams
    from cplvid.speed.live import measure_live
    from cplvid.speed.table import measure_speeds

    kind, chosen = set_up_device(device).type, None if cases is None else names("--cases", cases)
    rows = []
    with TemporaryDirectory() as name:
        if live:
            measured = measure_live(kind, Path(name), seed or 0)
        elif long_stream or growth:
            measured = (measure_growth if growth else measure_long_streams)(kind, Path(name))
        else:
            measured = measure_speeds(chosen, rounds, kind, Path(name), compile, out if profile else None)
        for row in measured:
            rows.append(row)
            write_table(table := pd.DataFrame(rows), out)  # so that a stop loses no finished row
    shown = table.drop(columns=["hardware", "torch"], errors="ignore").fillna(float("nan"))  # not None
    say(shown.to_string(index=False, na_rep="-", float_format=in_few_digits))
    if live:
        ours, runs = table["psnr"].dropna()
        say(
            f"The live learner ends at {ours:.2f} dB and `run` at {runs:.2f}: a gap of {ours - runs:+.2f} dB."
        )
    say(f"Measured on {rows[0]['hardware']}. The table is in {out}")
    if wrong := [str(row["case"]) for row in rows if row.get("agrees") is False]:
        raise UserError(f"The tuned code disagrees with the reference implementation in {', '.join(wrong)}.")


def in_few_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


if __name__ == "__main__":
    launch_alone(bench)
