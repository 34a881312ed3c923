"""Here a file of random weights stands for the user's. test_pretrained.py has real ones."""

import hashlib
import sys
from pathlib import Path

import lpips
import pytest
import torch
import torchvision
from builders import CPU, run_tiny
from file_host import serving

from cplvid.core.errors import UserError
from cplvid.forecasting.metrics.perceptual import lpips_metric
from cplvid.records.scores import read_table

pytestmark = pytest.mark.usefixtures("no_flops")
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
def host(monkeypatch, tmp_path_factory):
    """Stands for torchvision's host, which has no file until a test offers one."""
    lpips_metric.cache_clear()
    monkeypatch.setattr(torch.hub, "_hub_dir", str(tmp_path_factory.mktemp("torch")))
    with serving(monkeypatch) as server:
        offer(server, b"", monkeypatch)
        server.files.clear()
        yield server


def offer(host, content, monkeypatch):
    """Return the file's place in torch's cache."""
    name = f"alexnet-owt-{hashlib.sha256(content).hexdigest()[:8]}.pth"
    host.files[name] = content
    monkeypatch.setattr(
        torchvision.models.AlexNet_Weights.IMAGENET1K_V1.value, "url", f"{host.address}/{name}"
    )
    return Path(torch.hub.get_dir(), "checkpoints", name)


@pytest.fixture
def cached(host, weights, monkeypatch):
    """Offer the trunk, with a classifier that has no weights, as the real one's take 230 MB."""
    whole = torchvision.models.AlexNet.__init__

    def headless(network, **options):
        with torch.device("meta"):
            whole(network, **options)
        network.classifier = torch.nn.Identity()
        network.to_empty(device="cpu")

    monkeypatch.setattr(torchvision.models.AlexNet, "__init__", headless)
    return offer(host, Path(weights).read_bytes(), monkeypatch)


def test_a_cut_download_ends_in_a_message_and_the_next_try_goes_on(host, cached, weights):
    host.script, host.usual = [{"most": 2**20}], {"most": 0}
    with pytest.raises(UserError, match=r"LPIPS could not be downloaded.*lpips_weights"):
        lpips_metric("alex", None, CPU)
    assert not cached.exists()
    host.usual = None
    a, b = torch.randint(256, (2, 2, 3, 32, 32), dtype=torch.uint8)
    assert torch.equal(lpips_metric("alex", None, CPU)(a, b), lpips_metric("alex", weights, CPU)(a, b))
    assert host.asked[-1][1] == f"bytes={2**20}-"


@pytest.mark.parametrize(("kept", "requests"), [(1000, 1), (None, 0)], ids=["cut", "whole"])
def test_a_file_in_torchs_cache_is_used_only_if_it_is_whole(host, cached, weights, kept, requests):
    cached.parent.mkdir()
    cached.write_bytes((content := Path(weights).read_bytes())[:kept])
    lpips_metric("alex", None, CPU)
    assert cached.read_bytes() == content and len(host.asked) == requests


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.slow
def test_it_equals_the_package_with_those_weights(alexnet, weights, monkeypatch, channels):
    a, b = torch.randint(256, (2, 2, 3, channels, 32, 32), dtype=torch.uint8)
    scores = lpips_metric("alex", weights, CPU)(a, b)
    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", lambda *_, **__: alexnet)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # or the package cannot read its own file
    pair = [one.flatten(0, 1).expand(-1, 3, -1, -1) / 255 for one in (a, b)]
    expected = lpips.LPIPS(net="alex", verbose=False)(*pair, normalize=True)
    torch.testing.assert_close(scores.float(), expected.view(2, 3))
    assert (scores > 0).all()


def test_it_joins_the_tables(tiny_data, weights, tmp_path):
    asked = {"evaluation.lpips": "alex", "evaluation.lpips_weights": weights, "frame_size": 32}
    run_tiny(tiny_data, tmp_path, {"methods": ["persistence"]} | asked)
    final = read_table(tmp_path / "persistence/seed0/clip_scores.csv")["lpips"].tail(18).mean()
    assert read_table(tmp_path / "leaderboard.csv")["lpips"].tolist() == [pytest.approx(final)]


@pytest.mark.slow
def test_a_run_does_not_go_on_with_other_weights_under_the_same_name(tiny_data, alexnet, tmp_path):
    path, trunk = tmp_path / "alex.pth", {name: one for name, one in alexnet.items() if "features" in name}
    asked = {"methods": ["persistence"], "evaluation.lpips": "alex", "frame_size": 32}
    torch.save(trunk, path)
    run_tiny(tiny_data, tmp_path / "out", asked | {"evaluation.lpips_weights": str(path)})
    torch.save({name: 2 * one for name, one in trunk.items()}, path)
    with pytest.raises(UserError, match="the hash of the metric lpips was"):
        run_tiny(tiny_data, tmp_path / "out", asked | {"evaluation.lpips_weights": str(path)})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "could not be downloaded"),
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
