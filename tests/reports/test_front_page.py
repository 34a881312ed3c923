"""What a board says of itself: its title, its note and its answer."""

import re
import shutil
from html import unescape
from urllib.parse import unquote, urlsplit

import pytest
from builders import read_results, report
from report_builders import copied

from cplvid.config.validation import change_settings
from cplvid.core.errors import UserError
from cplvid.forecasting.catalogue import METRICS
from cplvid.forecasting.settings import Settings
from cplvid.records.scores import MetricRecord
from cplvid.reports.analysis.columns import columns_of
from cplvid.reports.export.about import About
from cplvid.reports.export.naming import differences

SAMPLE = About(title="A sample", note="Only 5% of the videos.", place=2)


def board_with(finished, folder, **finals):
    for method, scores in (finals | {"persistence": [9.0, 9, 9]}).items():
        for seed, psnr in enumerate(scores):
            copied(finished, folder / "runs", method.replace("_", "-"), seed, psnr)
    return report([folder / "runs"], folder / "report")[0]


def test_a_lucky_seed_and_a_reference_are_not_the_method_to_beat(finished, tmp_path):
    finals = {"joint": [40.0, 41], "cpl_base": [30.0], "cpl_plus": [20, 20.1, 20.2], "cpl_full": [19.0, 10]}
    verdict = board_with(finished, tmp_path, **finals).verdict
    assert (verdict.method, verdict.score) == ("cpl-plus", "PSNR 20.10 ± 0.25 dB, mean of 3 seeds")
    assert [(one.other, one.gap, one.is_ahead, one.test) for one in verdict.leads] == [
        ("cpl-base", "9.90 dB", False, "too few seeds to test"),
        ("cpl-full", "5.60 dB", True, "not significant"),
        ("joint", "20.40 dB", False, "not significant"),
        ("persistence", "11.10 dB", True, "significant"),
    ]


def test_a_method_below_the_baseline_is_not_called_the_one_to_beat(finished, tmp_path):
    page = (board_with(finished, tmp_path, cpl_base=[8.0]).folder / "index.html").read_text(encoding="utf-8")
    assert "The baseline is the row to beat" in page and "The method to beat" not in page


def test_a_borrowed_baseline_does_not_bring_its_boards_title(finished, tmp_path):
    for name, seed in (("a", 0), ("b", 1)):
        copied(finished, tmp_path / name, "persistence", seed)
        record = (folder := copied(finished, tmp_path / name, "cpl-full", seed)).read(Settings)
        folder.update(settings=change_settings(record.settings, {"replay.every": 2 + seed}))
    SAMPLE.write(tmp_path / "a")
    boards = report([tmp_path / "a", tmp_path / "b"], tmp_path / "report")
    assert [board.about for board in boards] == [SAMPLE, About()]


@pytest.mark.parametrize("packed", [False, True])
def test_the_title_and_the_note_follow_a_board_into_another_report(finished, tmp_path, packed):
    home = board_with(finished, tmp_path).folder.rename(tmp_path / "report" / "sample")
    SAMPLE.write(home)
    if packed:
        shutil.make_archive(home / "scores", "xztar", home, "scores")
        shutil.rmtree(home / "scores")
    copied(finished, tmp_path / "other", "persistence", 0, split="val")
    sample, other = report([tmp_path / "report", tmp_path / "other"], out := tmp_path / "site")
    assert (sample.folder, sample.about, other.about) == (out / "sample", SAMPLE, About())
    assert r"A sample. Only 5\% of the videos." in (sample.folder / "leaderboard.tex").read_text()
    leading, more = (out / "index.html").read_text(encoding="utf-8").split("More boards")
    assert SAMPLE.note in leading and other.name in more and other.name not in leading

    (edited := sample.folder / "board.yaml").write_bytes(mine := b"\xef\xbb\xbf# mine\r\ntitle: 2027\r\n")
    assert report([tmp_path / "report"], out)[1].title == "2027" and edited.read_bytes() == mine


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("titel: a", "titel"),
        ("title: a: b", "line 1"),
        ("format_version: 2", "format_version"),
        ("a", "title"),
    ],
)
def test_a_mistake_in_a_boards_file_is_named(tmp_path, text, cause):
    (tmp_path / "board.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"board\.yaml.*{cause}"):
        About.read(tmp_path)


def test_an_unknown_column_or_a_users_page_stops_the_report_before_it_writes(finished, tmp_path):
    with pytest.raises(UserError, match=r"'pnsr'.*psnr"):
        report([finished], tmp_path / "none", columns=["pnsr"])
    assert not (tmp_path / "none").exists()
    (page := board_with(finished, tmp_path).folder / "index.html").write_text("mine")
    with pytest.raises(UserError, match="not written by"):
        report([finished], tmp_path / "report")
    assert page.read_text() == "mine"


def test_no_link_of_a_report_is_dead(finished, tmp_path):
    copied(finished, tmp_path / "runs", "persistence", 5, split="val")
    out = board_with(finished, tmp_path).folder.parent
    pages = {path: path.read_text(encoding="utf-8") for path in out.rglob("*.html")}
    links = [(path, link) for path in pages for link in re.findall(r'(?:href|src)="([^"]+)"', pages[path])]
    inner = [(path, link) for path, text in links if not (link := urlsplit(unescape(text))).scheme]
    assert len(inner) > 100
    for path, link in inner:
        target = (path.parent / unquote(link.path)).resolve() if link.path else path
        assert target.is_file() and target.suffix != ".md", (path, link)
        assert not link.fragment or f'id="{link.fragment}"' in pages[target], (path, link)


def test_a_board_is_not_said_to_have_a_value_that_every_row_replaced(finished, tmp_path):
    [[run]] = read_results([copied(finished, tmp_path, "cpl-base", 0)]).values()
    own = run.record.settings.training.learning_rate
    tuned, other = (
        run.record.model_copy(update={"method": name, "method_keys": {"training.learning_rate": rate}})
        for name, rate in (("a", 7 * own), ("b", own))
    )
    assert differences([tuned], [other]) == []
    assert differences([other], [tuned]) == [f"training.learning_rate: {own}"]


def test_every_built_in_metric_is_explained_by_more_than_its_name():
    for name in [*METRICS.keys() - {"psnr", "ssim"}, "mae_2", "csi_0_2"]:
        assert name not in columns_of(MetricRecord(name=name, label="x", digits=1))[0].meaning.split()[:3]


def test_a_method_that_is_told_the_task_is_not_said_to_find_it(finished, tmp_path):
    (folder := copied(finished, tmp_path, "cpl-plus", 0)).update(role="single")
    [[told]] = read_results([folder]).values()
    assert told.scores["task_accuracy"].notna().any()
    assert str(told.measures({})["task_accuracy"]) == "nan"
