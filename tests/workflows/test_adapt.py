"""`adakit.adapt` on the models and datasets that users bring."""

import pytest
import torch
from torch import nn
from torchvision.models import segmentation

import adakit

BRIEF = {"steps": 3, "batch_size": 4, "guard": False}
LABELS = torch.arange(8) % 2


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2))


@pytest.fixture
def images():
    return torch.randn(8, 1, 4, 4, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def adapt(model, images):
    def on(labels=LABELS, inputs=images, **settings):
        return adakit.adapt(model, list(zip(inputs, labels, strict=True)), inputs, "1", **BRIEF | settings).state_dict()

    return on


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (LABELS + 0.25, "0.25, which is not a whole number"),
        ([0.0] * 7 + [0.5], "Item 7 .* not a whole number"),
        ([0.0] * 7 + [float("nan")], "Item 7 .* not a whole number"),
        ([0] * 7 + [0.5], "Item 7 .* not a whole number"),
        (torch.eye(2)[LABELS], r"shape \(2,\), not a class index"),
        (["cat", "dog"] * 4, "a str, not a class index"),
        (LABELS + 1, "outside the model's 2 outputs"),
    ],
)
def test_labels_that_are_not_classes_are_refused(adapt, labels, cause):
    with pytest.raises(adakit.InputError, match=cause):
        adapt(labels)


def test_whole_numbers_are_classes_whatever_their_type(adapt, images):
    expected = adapt()
    for labels in (LABELS.float(), LABELS.bool(), LABELS.numpy(), LABELS[:, None]):
        torch.testing.assert_close(adapt(labels), expected, rtol=0, atol=0)
    torch.testing.assert_close(adapt(inputs=images.double()), expected, rtol=0, atol=0)


def test_masks_that_to_tensor_has_scaled_are_refused(images):
    segmenter, masks = nn.Sequential(nn.Conv2d(1, 4, 1), nn.Conv2d(4, 2, 1)), (images > 0) / 255
    with pytest.raises(adakit.InputError, match="ToTensor"):
        adakit.adapt(segmenter, list(zip(images, masks, strict=True)), images, "0", **BRIEF)


def test_a_model_that_was_frozen_for_inference_is_trained_and_stays_frozen(adapt, model, images):
    expected = adapt()
    model.requires_grad_(False)
    adapted = adakit.adapt(model, list(zip(images, LABELS, strict=True)), images, "1", **BRIEF)
    torch.testing.assert_close(adapted.state_dict(), expected, rtol=0, atol=0)
    assert not any(weight.requires_grad for weight in adapted.parameters())


def test_layers_that_the_user_froze_stay_as_they_are(adapt, model):
    model[0].requires_grad_(False)
    adapted = adapt()
    assert torch.equal(adapted["0.weight"], model[0].weight) and not torch.equal(adapted["3.weight"], model[3].weight)


def test_tensorboard_gets_every_step(adapt, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.chdir(tmp_path)
    adapt()
    assert not list(tmp_path.iterdir())
    adapt(callback="tensorboard", warmup_steps=1)
    (folder,) = tmp_path.glob("runs/*/tensorboard")
    assert [event.step for event in EventAccumulator(str(folder)).Reload().Scalars("task/adversarial")] == [1, 2]


def test_a_callback_is_started_in_out_and_ended_after_an_error(adapt, tmp_path):
    events = []

    class Failing(adakit.Callback):
        def on_start(self, folder):
            events.append(folder)

        def on_step(self, phase, step, values):
            raise KeyError

        def on_end(self):
            events.append("end")

    with pytest.raises(KeyError):
        adapt(callbacks=[Failing()], out=tmp_path / "log")
    assert events == [tmp_path / "log", "end"]


@pytest.mark.parametrize(
    ("build", "options", "split"),
    [
        (segmentation.lraspp_mobilenet_v3_large, {}, "backbone"),  # sums two last layers
        (segmentation.deeplabv3_mobilenet_v3_large, {"aux_loss": True}, "backbone"),  # calls its auxiliary head last
    ],
)
def test_the_default_discriminator_fits_torchvisions_segmenters(build, options, split):
    torch.manual_seed(0)
    segmenter, images = build(weights_backbone=None, num_classes=2, **options), torch.randn(4, 3, 32, 32)
    source, logged = list(zip(images, (images[:, 0] > 0).long(), strict=True)), []

    class Log(adakit.Callback):
        def on_step(self, phase, step, values):
            logged.append(values)

    settings = {
        "steps": 2,
        "warmup_steps": 0,
        "batch_size": 2,
        "pretrained": False,
        "guard": False,
        "callbacks": [Log()],
    }
    adapted = adakit.adapt(segmenter, source, images + 1, split, **settings)
    assert adapted(images)["out"].shape == (4, 2, 32, 32)
    assert logged[-1]["method_gradient"] > 0 and logged[-1]["gradient_ratio"] > 0


class Flipping(adakit.Method):
    """Teaches the opposite of what the model says on the target."""

    def __init__(self, context):
        super().__init__()

    def forward(self, step):
        return {
            "flipping": 50
            * nn.functional.cross_entropy(step.target_logits, step.target_inputs.mean((1, 2, 3)).lt(0).long())
        }


class Results(adakit.Callback):
    def on_finish(self, results):
        self.results = results


@pytest.fixture
def separable():
    """A dataset that is sorted by class, and a model that has learnt it."""
    torch.manual_seed(0)
    labels = torch.arange(200) // 100
    inputs = torch.randn(200, 1, 4, 4) + 3 * labels.view(-1, 1, 1, 1) - 1.5
    model = nn.Sequential(nn.Conv2d(1, 4, 1), nn.Tanh(), nn.Flatten(), nn.Linear(64, 2))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(30):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimiser.step()
    return model, list(zip(inputs, labels, strict=True)), inputs


def test_the_guard_returns_the_original_weights_in_place_of_harm(plugins, separable):
    adakit.register("method", "flipping", Flipping)
    model, source, target = separable
    seen, settings = Results(), {"method": "flipping", "steps": 60, "lr": 0.3}
    kept = adakit.adapt(model, source, target, "1", **settings, callbacks=[seen])
    torch.testing.assert_close(kept.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert kept is not model and seen.results["verdict"].startswith("Delivered the model that it started from")
    last = adakit.adapt(model, source, target, "1", **settings, guard=False, callbacks=[seen])
    assert (last(target).argmax(1) != model(target).argmax(1)).float().mean() > 0.9
    assert "the guard is off" in seen.results["verdict"]


def test_a_new_head_is_trained_even_if_no_candidate_is_delivered(plugins, separable):
    adakit.register("method", "flipping", Flipping)
    model, source, target = separable
    nn.init.zeros_(model[3].weight)
    delivered = adakit.adapt(model, source, target, "1", method="flipping", steps=60, lr=0.3)
    assert (delivered(target).argmax(1) == torch.arange(200) // 100).float().mean() > 0.95


def test_a_dataset_that_augments_is_judged_on_one_fixed_draw(plugins, separable):
    class Noisy(list):
        def __getitem__(self, index):
            return super().__getitem__(index) + 3 * torch.randn(1, 4, 4)

    model, source, target = separable
    seen = []
    adakit.register("validator", "spy", lambda evidence: seen.append(evidence.probabilities) or 0)
    adakit.adapt(model, source, Noisy(target), "1", steps=2, lr=0, validator="spy")
    assert torch.equal(*seen)


def test_numbers_are_learnt_in_the_callers_units(separable):
    _, _, inputs = separable
    model, numbers = nn.Sequential(nn.Conv2d(1, 4, 1), nn.Flatten(), nn.Linear(64, 1)), inputs.mean((1, 2, 3)) + 0.5
    source = list(zip(inputs, numbers, strict=True))
    adapted = adakit.adapt(model, source, inputs, "0", task="regression", pretrained=False, steps=150, lr=0.01)
    assert (adapted(inputs)[:, 0] - numbers).abs().mean() < 0.1
