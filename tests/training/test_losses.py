import pytest
import torch
from samples import Batch, task_of
from torch import nn

from adakit import FeatureSpec, GradientReversal, Judgement, MethodContext, Step
from adakit.model.backbone import build_backbone
from adakit.model.network import Network
from adakit.settings import load_settings

LOSSES = ["confusion", "minimax", "grl", "uniform", "least_squares"]
SOURCE, TARGET = torch.tensor([[1.5], [-0.3], [0.2]]), torch.tensor([[-2.0], [0.7], [0.1]])


def both_sides(name, source=SOURCE, target=TARGET):
    loss, judgement = load_settings().create("loss", name), Judgement(source, target, nn.Identity(), source, target)
    return loss.discriminator(judgement), loss.encoder(judgement)


def test_losses_follow_their_equations():
    source, target = SOURCE.sigmoid(), TARGET.sigmoid()
    discriminator = -source.log().mean() - (1 - target).log().mean()
    confusion = -(1 - source).log().mean() - target.log().mean()
    expected = {
        "confusion": (discriminator, confusion),
        "minimax": (discriminator, source.log().mean() + (1 - target).log().mean()),
        "uniform": (discriminator, sum(-(0.5 * p.log() + 0.5 * (1 - p).log()).mean() for p in (source, target))),
        "least_squares": (
            ((SOURCE - 1) ** 2).mean() + ((TARGET + 1) ** 2).mean(),
            ((SOURCE + 1) ** 2).mean() + ((TARGET - 1) ** 2).mean(),
        ),
    }
    for name, values in expected.items():
        torch.testing.assert_close(both_sides(name), values)


@pytest.mark.parametrize("name", LOSSES)
def test_saturated_logits_stay_finite(name):
    logits = torch.tensor([[1e4], [-1e4]], requires_grad=True)
    for value in both_sides(name, logits, -logits):
        assert value.isfinite() and torch.autograd.grad(value, logits, retain_graph=True)[0].isfinite().all()


class Rig:
    """One step of the adversarial method on LeNet."""

    def __init__(self, bound="inf", **settings):
        torch.manual_seed(0)

        def build(classes):
            return build_backbone("lenet", {}, classes=classes, task="classification")

        backbone = build(3)
        self.network = Network(backbone.model.eval(), "pool2", None, backbone.example(3), lambda n: build(n).model)
        chosen = load_settings(set={"adversarial.bound": bound, "adversarial.ramp": 0}, **settings)
        self.method = chosen.create(
            "method", "adversarial", MethodContext(chosen, task_of("classification"), self.network)
        )
        self.method.eval()
        self.source, self.target, self.labels = (
            torch.randn(4, 3, 28, 28),
            torch.randn(4, 3, 28, 28),
            torch.arange(4) % 3,
        )
        self.parts = {"encoder": self.network.encoder, "head": self.network.head, "discriminator": self.method}

    def gradients(self, loss):
        for part in self.parts.values():
            part.zero_grad()
        loss.backward()
        return {
            name: torch.cat([(w.grad if w.grad is not None else 0 * w).flatten() for w in part.parameters()])
            for name, part in self.parts.items()
        }

    def step(self, task=1.0, discriminator=1.0):
        self.last = Step(self.network, self.source, self.labels, Batch(self.target), range(4), progress=0.5)
        losses = self.method(self.last)
        supervised = nn.functional.cross_entropy(self.last.source_logits, self.labels)
        return self.gradients(task * supervised + discriminator * losses["discriminator"] + losses["adversarial"])


def reached(gradients):
    return {name for name, gradient in gradients.items() if gradient.any()}


@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_reaches_only_its_own_parameters(loss):
    assert reached(Rig(loss=loss, lambda_=0).step(task=1, discriminator=0)) == {"encoder", "head"}
    assert reached(Rig(loss=loss, lambda_=0).step(task=0, discriminator=1)) == {"discriminator"}
    assert reached(Rig(loss=loss).step(task=0, discriminator=0)) == {"encoder"}


@pytest.mark.parametrize("disc", ["global", "patch", "mlp"])
def test_minimax_equals_gradient_reversal(disc):
    rig = Rig(loss="minimax", disc=disc, lambda_=0.3)
    ours = rig.step()
    source, target = rig.network.encoder(rig.source), rig.network.encoder(rig.target)
    reversed_logits = (rig.method.discriminator(GradientReversal(0.3)(each)) for each in (source, target))
    task = nn.functional.cross_entropy(rig.network.head(source), rig.labels)
    torch.testing.assert_close(ours, rig.gradients(task + both_sides("minimax", *reversed_logits)[0]))


def test_the_bound_scales_the_adversarial_gradient_down_and_never_up():
    task = Rig(lambda_=0).step()["encoder"]
    free, bounded, loose = Rig(lambda_=100), Rig(lambda_=100, bound=0.1), Rig(lambda_=100, bound=1e6)
    push, bounded_push = free.step()["encoder"] - task, bounded.step()["encoder"] - task
    ratio = free.last.records["gradient_ratio"]
    assert ratio > 1 and bounded.last.records["gradient_ratio"] == pytest.approx(0.1)
    torch.testing.assert_close(bounded_push, push * 0.1 / ratio)
    torch.testing.assert_close(loose.step()["encoder"] - task, push)


@pytest.mark.parametrize(("layers", "linear_layers"), [(-1, 1), (0, 2), (2, 4)])
def test_global_adds_or_removes_layers(layers, linear_layers):
    discriminator = load_settings(set={"global.layers": layers}).create(
        "discriminator", "global", Rig().network.features
    )
    assert sum(isinstance(module, nn.Linear) for module in discriminator.modules()) == linear_layers
    assert discriminator(torch.randn(5, 50, 4, 4)).shape == (5, 1)


@pytest.mark.parametrize("shape", [(8, 3, 4), (3, 4, 8), (12, 8), (13, 8), (17, 8)])
def test_patch_judges_each_location_of_maps_and_token_grids(shape):
    discriminator = load_settings().create("discriminator", "patch", FeatureSpec(shape, (48, 64)))
    assert discriminator(torch.randn(2, *shape)).shape == (2, 1, 3, 4)


def extra(name, inner=None):
    torch.manual_seed(0)
    return load_settings().create("extra", name, inner or nn.Linear(8, 1), FeatureSpec((8,), (32, 32)))


def test_minibatch_looks_at_the_other_images():
    discriminator, features = extra("minibatch"), torch.randn(4, 8)
    assert discriminator(features)[0] != discriminator(features[[0, 0, 0, 0]])[0]


def test_noise_is_annealed():
    discriminator, features = extra("noise", nn.Identity()), torch.randn(500, 8)
    for progress, spread in ((0, 0.3), (0.5, 0.15), (1, 0)):
        discriminator.progress = progress
        assert (discriminator(features) - features).std() == pytest.approx(spread, abs=0.02)


def test_spectral_norm_bounds_the_weights():
    layer = nn.Linear(8, 8)
    layer.weight.data *= 50
    extra("spectral_norm", layer)
    assert torch.linalg.matrix_norm(layer.weight.detach(), 2) == pytest.approx(1, abs=0.05)


def test_extras_stack_and_smoothing_changes_only_the_discriminators_labels():
    rig = Rig(extra=["label_smoothing", "minibatch", "noise", "spectral_norm"])
    assert reached(rig.step()) == {"encoder", "head", "discriminator"}
    judgement = rig.method.judge(*rig.last.detached_features, 0.5)
    assert (judgement.source_label, judgement.target_label) == (0.9, 0.1)
    plain = both_sides("confusion", judgement.source, judgement.target)
    assert rig.method.loss.discriminator(judgement) != plain[0] and rig.method.loss.encoder(judgement) == plain[1]
