"""`cplvid.posterior`, the library."""

import math

import pytest
import torch
from builders import guide_blocks
from torch import distributions, nn
from torch.nn import functional as F

from cplvid.posterior import (
    CRITERIA,
    Coreset,
    MetaPosterior,
    PosteriorNetwork,
    PosteriorSettings,
    coreset_losses,
    least_uncertain,
    stein_score,
)
from cplvid.posterior.families import Explicit, Implicit, Normal, forward_kl, reverse_kl, wasserstein
from cplvid.posterior.hypernetwork import Hypernetwork
from cplvid.posterior.target import LowRankTarget, Target

FAMILIES = ["dirac", "explicit", "implicit"]


def mlp():
    return nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 2))


def as_torch(normal):
    return distributions.Independent(distributions.Normal(*normal), 1)


def two_normals():
    return [Normal(torch.randn(3, 7), torch.rand(3, 7) + 0.1) for _ in range(2)]


def test_both_kl_divergences_agree_with_torch():
    old, current = two_normals()
    torch.testing.assert_close(
        forward_kl(old, current), distributions.kl_divergence(*map(as_torch, (old, current)))
    )
    torch.testing.assert_close(
        reverse_kl(old, current), distributions.kl_divergence(*map(as_torch, (current, old)))
    )


def test_wasserstein_is_the_mean_squared_gap_between_torchs_quantiles():
    old, current = two_normals()
    levels = ((torch.arange(20_000) + 0.5) / 20_000)[:, None, None]
    gaps = distributions.Normal(*old).icdf(levels) - distributions.Normal(*current).icdf(levels)
    torch.testing.assert_close(wasserstein(old, current), gaps.square().mean(0).sum(-1), rtol=1e-3, atol=0)


def test_the_explicit_posterior_is_the_published_gaussian_and_its_prior_is_standard():
    origin, raw = torch.randn(5), torch.randn(10)
    family = Explicit(origin, PosteriorSettings())
    expected = distributions.Normal(origin + raw[:5], F.softplus(raw[5:] - 2.5))
    torch.testing.assert_close(
        family.kl(raw), distributions.kl_divergence(expected, distributions.Normal(0, 1)).sum()
    )
    samples = family.sample(raw, 20_000)
    torch.testing.assert_close(
        (samples.mean(0), samples.std(0)), (expected.mean, expected.stddev), atol=0.01, rtol=0
    )


@pytest.mark.parametrize(
    ("divergence", "function"),
    [("forward_kl", forward_kl), ("reverse_kl", reverse_kl), ("wasserstein", wasserstein), ("l2", None)],
)
def test_the_regulariser_is_beta_times_the_mean_divergence_of_the_earlier_tasks(divergence, function):
    posterior = MetaPosterior(torch.randn(6), PosteriorSettings(divergence=divergence, beta=3, hidden=[4]))
    for _ in range(3):
        posterior.begin_task()
    old = posterior.hypernetwork()[:2].detach()
    assert posterior.training_terms(1)[1]["meta"] == 0
    nn.init.normal_(posterior.hypernetwork.mlp.last.weight, std=0.1)
    now, normal = posterior.hypernetwork()[:2], posterior.family.normal
    each = function(normal(old), normal(now)) if function else (now - old).square().sum(1)
    torch.testing.assert_close(posterior.training_terms(1)[1]["meta"], 3 * each.mean())
    assert each.min() > 0


def test_a_divergence_of_gaussians_is_refused_for_other_families():
    with pytest.raises(ValueError, match="compares Gaussians"):
        PosteriorSettings(family="implicit", divergence="forward_kl")


@pytest.mark.parametrize("elsewhere", [False, True])
def test_the_stein_estimator_recovers_a_gaussians_score(elsewhere):
    mixing = torch.tensor([[1.0, 0.4, 0], [0, 0.7, 0], [0.2, 0, 1.3]])
    gaussian = distributions.MultivariateNormal(torch.tensor([100.0, -2, 0]), mixing @ mixing.T)
    samples = gaussian.sample((1000,))
    points = gaussian.sample((300,)) if elsewhere else samples
    true = (gaussian.mean - points) @ gaussian.precision_matrix
    estimate = stein_score(samples, points if elsewhere else None)
    assert (estimate - true).square().mean() < 0.08 * true.square().mean()


@pytest.mark.slow
def test_the_implicit_kl_has_the_gradient_of_a_gaussians_where_it_is_one():
    settings = {"generator_hidden": [], "latent_size": 2, "output_noise": 0.3, "initial_std": 0.3}
    family = Implicit(
        torch.tensor([0.5, -1]), PosteriorSettings(family="implicit", stein_samples=1500, **settings)
    )
    raw = torch.zeros(family.size, requires_grad=True)
    weight = family.maker.last.weight + raw[:4].view(2, 2)
    posterior = distributions.MultivariateNormal(
        family.origin + raw[4:], weight @ weight.T + 0.09 * torch.eye(2)
    )
    exact = distributions.kl_divergence(
        posterior, distributions.MultivariateNormal(torch.zeros(2), torch.eye(2))
    )
    [true], [estimate] = (torch.autograd.grad(kl, raw) for kl in (exact, family.kl(raw)))
    assert (estimate - true).norm() < 0.2 * true.norm()
    [towards_itself] = torch.autograd.grad(family.kl(raw, raw.detach()), raw)
    assert towards_itself.norm() < 0.2 * true.norm()


def test_a_chunked_hypernetwork_is_smaller_than_its_target():
    network = nn.Sequential(nn.Linear(100, 200), nn.Linear(200, 51))
    wrapped = PosteriorNetwork(network, PosteriorSettings(chunk=500, hidden=[20]))
    for _ in range(5):
        wrapped.begin_task()
    size = sum(weight.numel() for weight in network.parameters())
    assert wrapped.posterior.hypernetwork().shape == (5, 2 * size)
    assert sum(weight.numel() for weight in wrapped.trainable()) < size / 2
    assert [*map(id, wrapped.trainable())] == [id(one) for one in wrapped.parameters() if one.requires_grad]


def test_least_squares_reaches_any_outputs_that_the_last_layer_has_room_for():
    hypernetwork = Hypernetwork(50, PosteriorSettings(chunk=16, hidden=[64], gain=0.1))
    for _ in range(3):
        hypernetwork.add_task()
    hypernetwork.fit(wanted := torch.randn(3, 50))
    torch.testing.assert_close(hypernetwork(), wanted, atol=1e-3, rtol=0)


def test_a_warm_start_copies_the_last_posterior_and_keeps_the_others():
    posterior = MetaPosterior(torch.randn(20), PosteriorSettings(warm_start=True))
    posterior.begin_task()
    posterior.begin_task()
    posterior.hypernetwork.fit(before := torch.randn(2, 40))
    posterior.begin_task()
    torch.testing.assert_close(posterior.hypernetwork(), before[[0, 1, 1]], atol=1e-3, rtol=0)


class Awkward(nn.Module):
    """It has tied, frozen and recurrent weights, and running statistics."""

    def __init__(self):
        super().__init__()
        self.lstm, self.norm = nn.LSTM(4, 4, batch_first=True), nn.BatchNorm1d(4)
        self.first, self.tied, self.frozen = (
            nn.Linear(4, 4),
            nn.Linear(4, 4),
            nn.Linear(4, 2).requires_grad_(False),
        )
        self.tied.weight = self.first.weight

    def forward(self, x):
        return self.frozen(self.tied(self.first(self.norm(self.lstm(x)[0][:, -1]))))


@pytest.mark.parametrize("family", FAMILIES)
def test_any_module_starts_as_it_was_made_and_is_left_alone(family):
    network, x = Awkward().eval(), torch.randn(5, 3, 4)
    wrapped = PosteriorNetwork(network, PosteriorSettings(family=family, initial_std=1e-6, output_noise=1e-6))
    wrapped.begin_task()
    outputs, _ = wrapped(x, samples=3)
    assert len(outputs) == (1 if family == "dirac" else 3)
    torch.testing.assert_close(outputs[0], network(x))
    outputs.sum().backward()
    assert wrapped.posterior.hypernetwork.mlp.last.weight.grad.any()
    assert network.first.weight.requires_grad and network.first.weight.grad is None


def test_each_task_has_running_statistics_of_its_own():
    wrapped = PosteriorNetwork(nn.Sequential(nn.BatchNorm1d(2)), PosteriorSettings(initial_std=1e-6))
    for level in (5.0, -5.0):
        wrapped.begin_task()
        for _ in range(40):
            wrapped(level + torch.randn(64, 2), samples=2)[0].sum().backward()
    outputs = wrapped.eval().under_each_task(torch.full((1, 2), 5.0))
    assert outputs.mean((1, 2, 3)).tolist() == pytest.approx([0, 10], abs=0.6)


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(()))

    def forward(self, x):
        self.level = self.level + 1
        return x


def test_a_module_used_twice_and_a_buffer_that_is_assigned_stay_with_their_task():
    linear, averaging = nn.Linear(2, 2), Averaging()
    wrapped = PosteriorNetwork(nn.Sequential(linear, averaging, linear, averaging), PosteriorSettings())
    for samples in (2, 3):
        wrapped.begin_task()
        wrapped(torch.randn(4, 2), samples=samples)
    assert [table.tolist() for table in wrapped.target.buffers()] == [[4, 6]]
    assert wrapped.network[1].level == 0 and wrapped.network[0].weight.equal(linear.weight)


def test_mistakes_are_named():
    with pytest.raises(RuntimeError, match="begin_task"):
        PosteriorNetwork(mlp(), PosteriorSettings())(torch.randn(1, 2))
    for criterion, message in (
        ("entropy", "use spread"),
        ("agreement", "use spread"),
        ("entropie", "Choose"),
    ):
        with pytest.raises(ValueError, match=message):
            least_uncertain(torch.randn(3, 3, 8, 1), criterion)


def test_vectorised_samples_are_those_of_the_loop_in_any_batch():
    wrapped, x = PosteriorNetwork(mlp(), PosteriorSettings(), vectorise=True), torch.randn(6, 2)
    wrapped.begin_task()
    together, wrapped.vectorise = wrapped.under_each_task(x), False
    torch.testing.assert_close(wrapped.under_each_task(x[4:]), together[:, :, 4:])


def test_low_rank_changes_start_at_nothing_and_have_that_rank():
    network = nn.Sequential(nn.Conv2d(8, 16, 3), nn.Linear(2, 2))
    target = LowRankTarget(network, rank=2)
    origin = target.origin(network)
    assert len(origin) == 2 * (16 + 72) + 16 + 4 + 2 < len(Target(network).origin(network))
    torch.testing.assert_close(target.weights(network, origin), dict(network.named_parameters()))
    change = target.weights(network, torch.randn_like(origin))["0.weight"] - network[0].weight
    assert torch.linalg.matrix_rank(change.flatten(1), rtol=1e-4) == 2


def test_the_criteria_on_known_probabilities():
    probabilities = torch.tensor([[[0.9, 0.1], [0.6, 0.4]], [[0.1, 0.9], [0.6, 0.4]]])  # (K, B, classes)
    found = {name: criterion(probabilities.log()).tolist() for name, criterion in CRITERIA.items()}
    assert found["entropy"] == pytest.approx([math.log(2), -0.6 * math.log(0.6) - 0.4 * math.log(0.4)])
    assert found["confidence"] == pytest.approx([0.5, 0.4])
    assert found["agreement"] == pytest.approx([0.8 / 2**0.5, 0])
    assert CRITERIA["spread"](torch.tensor([[[1.0], [0]], [[3], [0]]])).tolist() == pytest.approx([2**0.5, 0])
    with pytest.raises(ValueError, match="two weight samples"):
        CRITERIA["agreement"](probabilities[:1])


@pytest.mark.parametrize("criterion", ["entropy", "confidence"])
def test_the_surest_task_answers_alone_or_for_a_batch(criterion):
    margins = torch.tensor([[3, 3, 0.5, 0, 40], [0, 0, 1, 2, 50]])  # the last both round to certainty
    logits = torch.stack([margins, 0 * margins], dim=-1)[:, None]
    assert least_uncertain(logits, criterion).tolist() == [0, 0, 1, 1, 1]
    assert least_uncertain(logits, criterion, together=3).tolist() == [0, 0, 0, 1, 1]


def learn(wrapped, x, y, steps=120):
    wrapped.begin_task()
    optimiser = torch.optim.Adam(wrapped.trainable(), 0.005)
    for _ in range(steps):
        logits, penalties = wrapped(x, samples=2)
        optimiser.zero_grad()
        nll = F.cross_entropy(logits.flatten(0, 1), y.repeat(len(logits)))
        (len(x) * nll + sum(penalties.values())).backward()
        optimiser.step()
    wrapped.end_task()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("beta", "remembers"), [(10, True), (0, False)])
@pytest.mark.slow
def test_the_regulariser_is_what_keeps_a_task_whose_opposite_follows(family, beta, remembers):
    settings = PosteriorSettings(family=family, beta=beta, kl_scale=0.01, hidden=[32], activation="sigmoid")
    wrapped, x = PosteriorNetwork(mlp(), settings), torch.randn(64, 2)
    labels = torch.stack([x[:, 0] > 0, x[:, 0] <= 0]).long()
    for y in labels:
        learn(wrapped, x, y)
    first, second = (wrapped.under_each_task(x).mean(1).argmax(-1) == labels).float().mean(1)
    assert second > 0.9 and (first > 0.9) == remembers
    assert not len(wrapped.posterior.anchors)


def test_coresets_make_a_posterior_unsure_of_other_tasks_alone():
    wrapped, coreset = PosteriorNetwork(mlp(), PosteriorSettings(kl_scale=1e-3, hidden=[32])), Coreset([2])
    y = torch.arange(2).repeat(10)
    inputs = [torch.stack([4.0 * y - 2, torch.full((20,), side)], dim=1) for side in (2.0, -2.0)]
    for task, x in enumerate(inputs):
        learn(wrapped, x, y)
        coreset.add(x, y, task)

    def entropies():
        return torch.stack([CRITERIA["entropy"](wrapped.under_each_task(x)[0]).mean() for x in inputs])

    assert entropies()[1] < 0.4
    before, optimiser = (
        wrapped.posterior.hypernetwork().detach(),
        torch.optim.Adam(wrapped.trainable(), 0.005),
    )
    assert coreset_losses(wrapped, coreset, before)["prior"] == 0
    for _ in range(150):
        optimiser.zero_grad()
        sum(coreset_losses(wrapped, coreset, before).values()).backward()
        optimiser.step()
    own, other = entropies()
    assert own < 0.1 and other > 0.6


def test_the_example_in_the_docs_learns_both_tasks_and_loads_again():
    learning, fine_tuning = guide_blocks("methods.md", "python", "With your own network")
    exec(learning, example := {})
    x, model = example["x"], example["model"]
    assert (example["outputs"].mean(1).argmax(-1) == (x > 0).T).float().mean() > 0.9
    loaded = PosteriorNetwork(example["network"], model.posterior.settings)
    for _ in range(2):
        loaded.begin_task()
        loaded.end_task()
    loaded.load_state_dict(model.state_dict())
    torch.testing.assert_close(loaded.under_each_task(x, samples=20), example["outputs"])
    exec(fine_tuning, example)
    assert not model.posterior.hypernetwork().equal(example["before"])
