"""No real weights are at hand in the tests, so a file of random ones stands for the user's."""

import sys
from urllib.error import URLError

import lpips
import pytest
import torch
import torchvision
from builders import CPU, run_tiny

from cplvid.core.errors import UserError
from cplvid.forecasting.metrics.perceptual import lpips_metric
from cplvid.records.scores import read_table

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")


@pytest.fixture(scope="module")
def alexnet():
    torch.manual_seed(0)
    return torchvision.models.alexnet().state_dict()


@pytest.fixture(scope="module")
def weights(alexnet, tmp_path_factory):
    torch.save(
        {name: one for name, one in alexnet.items() if "features" in name},
        path := tmp_path_factory.mktemp("trunk") / "alex.pth",
    )
    return str(path)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def download(*arguments, **options):
        raise URLError("no network")

    lpips_metric.cache_clear()
    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", download)


@pytest.mark.parametrize("channels", [1, 3])
def test_it_equals_the_package_with_those_weights(alexnet, weights, monkeypatch, channels):
    a, b = torch.randint(256, (2, 2, 3, channels, 32, 32), dtype=torch.uint8)
    scores = lpips_metric("alex", weights, CPU)(a, b)
    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", lambda *_, **__: alexnet)
    pair = [one.flatten(0, 1).expand(-1, 3, -1, -1) / 255 for one in (a, b)]
    expected = lpips.LPIPS(net="alex", verbose=False)(*pair, normalize=True)
    torch.testing.assert_close(scores.float(), expected.view(2, 3))
    assert (scores > 0).all()


def test_it_joins_the_tables(tiny_data, weights, tmp_path):
    asked = {"evaluation.lpips": "alex", "evaluation.lpips_weights": weights, "frame_size": 32}
    run_tiny(tiny_data, tmp_path, {"methods": ["persistence"]} | asked)
    final = read_table(tmp_path / "persistence/seed0/clip_scores.csv")["lpips"].tail(18).mean()
    assert read_table(tmp_path / "leaderboard.csv")["lpips"].tolist() == [pytest.approx(final)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "could not download"),
        ({"evaluation.lpips_weights": "missing.pth"}, "no file missing.pth"),
        ({"evaluation.lpips_weights": __file__}, "does not hold"),
        ({"frame_size": 16}, "31 pixels"),
    ],
)
def test_without_real_weights_there_is_only_a_message(tiny_data, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        run_tiny(tiny_data, tmp_path / "out", {"evaluation.lpips": "alex", "frame_size": 32} | changes)
    assert not (tmp_path / "out").exists()


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "lpips", None)
    with pytest.raises(UserError, match=r"\[lpips\]"):
        lpips_metric("alex", None, CPU)
