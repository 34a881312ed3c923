"""`cplvid <command>`. The commands import torch only when they run, so that help comes at once."""

from cplvid.bench import bench
from cplvid.core.command import launch, new_app
from cplvid.evaluate import evaluate
from cplvid.predict import predict
from cplvid.prepare import prepare
from cplvid.report import report
from cplvid.run import run


def main() -> None:
    app = new_app()
    app.info.help = "A benchmark suite for continual video forecasting."
    for command in (prepare, run, evaluate, predict, report, bench):
        app.command()(command)
    launch(app)
