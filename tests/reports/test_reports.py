import shutil

import numpy as np
import pytest
from builders import counting_plan, pushers_plan, read_results, run_tiny, written
from PIL import Image

from cplvid.core.errors import UserError
from cplvid.experiment import read_result
from cplvid.records.examples import Examples
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table
from cplvid.reports.export.summary import write_summary
from cplvid.reports.figures import gifs
from cplvid.reports.figures.heatmaps import heatmaps

TASKS = ["oak", "ice", "felt"]


def scores(out, method, seed=0, name="scores.csv"):
    return read_table(RunFolder.of(out, method, seed).path / name)


def board(out):
    return read_table(out / "leaderboard.csv").set_index("method")


@pytest.mark.parametrize(
    ("method", "rows"),
    [("cpl-full", TASKS), ("persistence", TASKS), ("joint", ["felt"]), ("cpl-full-adapt", ["felt"])],
)
def test_scores_have_a_row_per_cell_in_training_order(finished, method, rows):
    table = scores(finished, method)
    assert table[["after_task", "task"]].to_numpy().tolist() == [
        [after, task] for after in rows for task in TASKS
    ]
    assert table["clips"].tolist() == [6] * len(table)
    for detail in ("clip_scores.csv", "step_scores.csv"):
        means = (
            scores(finished, method, name=detail).groupby(["after_task", "task"], sort=False)["psnr"].mean()
        )
        np.testing.assert_allclose(means, table["psnr"])


def test_the_leaderboard_ranks_and_follows_the_matrix(finished):
    table, r = board(finished), scores(finished, "cpl-base")["psnr"].to_numpy().reshape(3, 3)
    assert table["psnr"].is_monotonic_decreasing
    assert table.loc["cpl-base", "psnr"] == pytest.approx(r[2].mean())
    assert table.loc["cpl-base", "forgetting_psnr"] == pytest.approx(
        (r[:2, 0].max() + r[1, 1] - r[2, :2].sum()) / 2
    )
    assert table.loc["persistence", ["forgetting_psnr", "forward_transfer_psnr"]].tolist() == [0, 0]
    assert table.loc[["joint", "cpl-full-adapt"], "forgetting_psnr"].isna().all()
    assert set(table["task_accuracy"].dropna().index) == {"cpl-full", "cpl-full-adapt", "cpl-plus"}
    assert not table["partial"].any()


def test_a_later_seed_joins_the_table(tiny_data, finished, tmp_path):
    out = run_tiny(
        tiny_data, shutil.copytree(finished, tmp_path / "out"), {"methods": ["joint"], "seeds": [1]}
    )
    finals = [scores(out, "joint", seed)["psnr"].mean() for seed in (0, 1)]
    assert finals[0] != finals[1]
    row = board(out).loc["joint", ["seeds", "psnr", "psnr_std"]]
    assert row.tolist() == pytest.approx([2, np.mean(finals), np.std(finals, ddof=1)])
    assert board(out).loc["cpl-base", "seeds"] == 1


def test_a_task_with_no_test_clips_is_trained_on_left_blank_and_marked(tmp_path, capsys):
    data = written(pushers_plan(train=range(2), untested=["ice"]), tmp_path / "data")
    out = run_tiny(data, tmp_path / "out", {"methods": ["cpl-base"]})
    table = scores(out, "cpl-base")
    assert table["psnr"].isna().tolist() == (table["clips"] == 0).tolist() == [False, True, False] * 3
    assert "ice" in set(scores(out, "cpl-base", name="log.csv")["task"])
    assert board(out)["partial"].all()
    assert "no test clips of ice" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.figures
def test_task_names_stay_text(tmp_path):
    names = ["007", "NA", "$x^$, [b]"]
    out = run_tiny(
        written(counting_plan(tasks=names), tmp_path / "data"), tmp_path / "out", {"methods": ["joint"]}
    )
    assert scores(out, "persistence")["task"].tolist() == names * 3
    assert board(out)["psnr"].notna().all()


def test_heatmaps_share_one_colour_scale(finished):
    figure = heatmaps(read_results(RunFolder.all_in(finished)), "psnr")
    images = [image for axes in figure.axes for image in axes.images]
    assert len(images) == 6
    [(low, high)] = {image.get_clim() for image in images}
    sizes = np.abs(np.concatenate([image.get_array().compressed() for image in images]))
    assert high == -low == pytest.approx(min(sizes.max(), 4 * np.median(sizes[sizes > 0])))


@pytest.mark.figures
def test_the_gif_shows_each_forecast_beside_the_truth(tmp_path):
    truth = np.full((1, 5, 16, 16, 1), 200, np.uint8)
    gifs.write_forecasts({"dark": Examples(["a"], truth, np.zeros_like(truth[:, :3]))}, tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        for frame, greys in ((0, [200, 200]), (gif.n_frames - 1, [200, 0])):
            gif.seek(frame)
            places = [(gifs.LEFT + 10 + column * (gifs.CELL + gifs.GAP), gifs.TOP + 10) for column in (0, 1)]
            assert [gif.convert("L").getpixel(place) for place in places] == greys


@pytest.mark.slow
@pytest.mark.figures
def test_every_table_and_picture_is_rebuilt_without_the_checkpoints(finished, tmp_path):
    left_out = shutil.ignore_patterns("checkpoints", "*.gif", "*.png", "leaderboard.csv")
    out = shutil.copytree(finished, tmp_path / "out", ignore=left_out)
    write_summary(map(read_result, RunFolder.all_in(out)), out)
    assert (out / "leaderboard.csv").read_bytes() == (finished / "leaderboard.csv").read_bytes()
    for name in ("heatmaps_psnr.png", "curves.png", "forecasts.gif", "cpl-full/seed0/replay.gif"):
        with Image.open(out / name) as picture:
            assert np.asarray(picture.convert("L")).std() > 10


@pytest.mark.parametrize(
    "damage",
    [lambda text: text[: text.rindex("felt,felt")], lambda text: text.replace(",", ";"), lambda text: ""],
    ids=["last row lost", "semicolons", "empty"],
)
def test_damaged_scores_are_never_ranked(finished, tmp_path, damage):
    out = shutil.copytree(finished, tmp_path / "out")
    path = out / "cpl-base" / "seed0" / "scores.csv"
    path.write_text(damage(path.read_text()))
    with pytest.raises(UserError, match=r"cpl-base.seed0.scores\.csv"):
        write_summary(map(read_result, RunFolder.all_in(out)), out)


def test_a_copied_or_unreadable_run_is_left_out_and_the_rest_are_ranked(
    tiny_data, finished, tmp_path, capsys
):
    out = shutil.copytree(finished, tmp_path / "out")
    shutil.copytree(out / "cpl-base" / "seed0", out / "cpl-base" / "seed0 copy")
    (out / "joint" / "seed0" / "run.json").write_text("{")
    (out / "cpl-full" / "seed0" / "examples.npz").unlink()
    run_tiny(tiny_data, out, {"methods": ["cpl-base"]})
    assert board(out)["seeds"].to_dict() == {
        "persistence": 1,
        "cpl-base": 1,
        "cpl-full": 1,
        "cpl-full-adapt": 1,
        "cpl-plus": 1,
    }
    assert capsys.readouterr().err.count("Warning") == 3
