import pytest
import torch

from cplvid.core.noise import Noise


def test_draws_are_standard_normal_and_uncorrelated_across_clips_and_names():
    noise = Noise(torch.arange(8))
    draws = torch.cat(
        [noise.normal("a", 20_000), noise.normal("b", 20_000), noise.fork("c").normal("a", 20_000)]
    )
    assert draws.mean().item() == pytest.approx(0, abs=0.01)
    assert (draws.abs() > 1.96).float().mean().item() == pytest.approx(0.05, abs=0.002)
    torch.testing.assert_close(draws.cov(), torch.eye(24), atol=0.04, rtol=0)


def test_a_draw_depends_on_its_key_alone_and_a_longer_one_extends_it():
    noise = Noise(torch.tensor([5, 2**32 - 1, 7]))
    assert torch.equal(noise[1:2].normal("z", 3, 4), noise.normal("z", 9, 4)[1:2, :3])
