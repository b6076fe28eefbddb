from types import SimpleNamespace

import pytest
import torch
from samples import weights

import adakit
from adakit import Evidence, FeatureSpec, MethodContext
from adakit.settings import load_settings

GENERATOR = torch.Generator().manual_seed(0)
SOURCE, TARGET, LOGITS = (torch.randn(6, width, generator=GENERATOR) for width in (4, 4, 3))


def method(name):
    settings = load_settings(method=name)
    return settings.create("method", name, MethodContext(settings, "classification", 3, FeatureSpec((4,), (8, 8))))


def loss(name):
    (value,) = method(name)(
        SimpleNamespace(source_features=SOURCE, target_features=TARGET, target_logits=LOGITS)
    ).values()
    return value


def entropy(probabilities):
    return -(probabilities * probabilities.log()).sum(-1)


def test_mcc_follows_its_paper():
    probabilities = (LOGITS / 2.5).softmax(1)
    trust = 1 + (-entropy(probabilities)).exp()
    confusion = probabilities.T @ torch.diag(6 * trust / trust.sum()) @ probabilities
    confusion = confusion / confusion.sum(1, keepdim=True)
    torch.testing.assert_close(loss("mcc"), (confusion.sum() - confusion.trace()) / 3)


def test_entropy_follows_its_papers():
    probabilities = LOGITS.softmax(1)
    torch.testing.assert_close(loss("min_entropy"), 0.3 * entropy(probabilities).mean())
    torch.testing.assert_close(loss("entropy"), 0.3 * (entropy(probabilities).mean() - entropy(probabilities.mean(0))))


def test_mmd_and_coral_follow_their_papers():
    width = torch.cdist(*[torch.cat([SOURCE, TARGET])] * 2).square().mean()

    def kernel(a, b):
        return sum((-torch.cdist(a, b).square() / (width * scale)).exp().mean() for scale in (0.25, 0.5, 1, 2, 4))

    def covariance(rows):
        return (rows.T @ rows - torch.outer(rows.sum(0), rows.sum(0)) / 6) / 5

    torch.testing.assert_close(
        loss("mmd"), kernel(SOURCE, SOURCE) + kernel(TARGET, TARGET) - 2 * kernel(SOURCE, TARGET)
    )
    torch.testing.assert_close(loss("coral"), (covariance(SOURCE) - covariance(TARGET)).square().sum() / (4 * 4**2))


def test_cdan_judges_a_projection_of_the_outer_product():
    cdan, step = (
        method("cdan"),
        SimpleNamespace(detached_features=(SOURCE, TARGET), source_logits=LOGITS, target_logits=LOGITS),
    )
    outer = SOURCE[:, :, None] * LOGITS.softmax(1)[:, None]
    torch.testing.assert_close(
        cdan.judged(step)[0], torch.einsum("nfc,fd,cd->nd", outer, cdan.feature_map, cdan.class_map)
    )


def test_methods_combine_and_say_when_they_do_not_fit(train, streets):
    assert train(method=["cdan", "mcc", "mmd", "coral"])["adapted"]["candidate"] == "cdan+mcc+mmd+coral"
    with pytest.raises(adakit.InputError, match="'mcc' does not fit segmentation"):
        train(method="mcc", source=streets)
    with pytest.raises(adakit.InputError, match="does not combine"):
        train(method=["auto", "mcc"])


def test_auto_is_the_default_unless_a_loss_or_discriminator_is_named():
    assert [load_settings(**given).method[0] for given in ({}, {"loss": "grl"}, {"disc": "mlp"})] == [
        "auto",
        *["adversarial"] * 2,
    ]


def validate(name, classes, baseline=None):
    """On four clusters of ten rows."""
    truth = torch.arange(40) // 10
    reference = torch.eye(4)[truth] + 0.01 * torch.randn(40, 4, generator=GENERATOR)
    evidence = Evidence(torch.eye(8)[classes], torch.eye(8)[truth if baseline is None else baseline], reference, 90.0)
    return load_settings().create("validator", name, evidence)


def test_validators_prefer_whole_clusters_and_veto_collapse():
    whole, split, single = torch.arange(40) // 10, torch.arange(40) // 5, torch.zeros(40, dtype=torch.long)
    assert validate("neighbours", whole) == pytest.approx(100)
    assert validate("neighbours", split) < 80 and validate("neighbours", single) == 0
    assert (validate("collapse", whole), validate("collapse", single)) == (0, -100)


def test_a_method_that_wrecks_the_model_is_not_delivered(plugins, train, dusk):
    class Wreck(adakit.Method):
        def __init__(self, context):
            super().__init__()

        def forward(self, step):
            return {"wreck": -100 * step.target_logits.log_softmax(1)[:, 0].mean()}

    class Plugin:
        @adakit.hookimpl
        def adakit_methods(self, register):
            register("wreck", Wreck)

    plugins.add(Plugin(), "test")
    results = train(method="wreck", steps=40, target_test=dusk)
    assert results["delivered"]["candidate"] == "source_only" and "Delivered source only" in results["verdict"]
    assert (
        adakit.load(results["run"]).evaluate(dusk)["accuracy"]
        == results["source_only"]["target"]
        > results["adapted"]["target"]
    )


def test_autos_choice_does_not_depend_on_the_test_labels(train, dusk, day):
    runs = [train(method="auto", target_test=test, set=["mcc.weight=2"]) for test in (dusk, day, None)]
    assert len(set(map(weights, runs))) == 1 and {"source_only", "adversarial", "mcc"} <= runs[0]["candidates"].keys()
