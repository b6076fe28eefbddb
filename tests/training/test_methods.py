from types import SimpleNamespace

import pytest
import torch
from samples import RESNET, Batch, class_folders, logged, task_of, weights
from torch import nn

import adakit
from adakit import MethodContext, Network, Step
from adakit.settings import load_settings

GENERATOR = torch.Generator().manual_seed(0)
SOURCE, TARGET, LOGITS = (torch.randn(6, width, generator=GENERATOR) for width in (4, 4, 3))
IMAGES, OTHERS = torch.randn(2, 6, 3, 12, 12, generator=GENERATOR)
LABELS, MASKS = torch.arange(6) % 3, torch.randint(3, (6, 12, 12), generator=GENERATOR)


def rig(name, task="classification", disc="global", **options):
    """A method, and a step of a network that looks at one pixel at a time."""
    torch.manual_seed(0)
    pooling = [nn.AdaptiveAvgPool2d(1), nn.Flatten()] if task == "classification" else []
    encoder = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), *pooling)
    model = nn.Sequential(encoder, nn.Linear(4, 3) if pooling else nn.Conv2d(4, 3, 1)).eval()
    network = Network(model, "0", None, IMAGES[:3], None)
    settings = load_settings(method=name, disc=disc, set={name: options})
    built = settings.create("method", name, MethodContext(settings, task_of(task), network))
    return built, Step(network, IMAGES, LABELS if pooling else MASKS, Batch(OTHERS), range(6), progress=0.5), model


def method(name):
    return rig(name)[0]


def loss(name):
    step = SimpleNamespace(source_features=SOURCE, target_features=TARGET, target_logits=LOGITS)
    (value,) = method(name)(step).values()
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
    torch.testing.assert_close(loss("entropy"), entropy(probabilities).mean() - entropy(probabilities.mean(0)))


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


def test_mdd_follows_its_paper():
    mdd, step, _ = rig("mdd")
    source, target = (
        mdd.rival(features).softmax(1)[range(6), logits.argmax(1)]
        for features, logits in zip(step.detached_features, (step.source_logits, step.target_logits), strict=True)
    )
    losses = mdd(step)
    torch.testing.assert_close(losses["rival"], -4 * source.log().mean() - (1 - target).log().mean())
    torch.testing.assert_close(losses["disparity"], -0.5 * losses["rival"])


def test_adabn_takes_the_targets_statistics():
    adabn, step, model = rig("adabn")
    adabn.before_evaluation(step.network, Batch(both := torch.cat([OTHERS, OTHERS[:2] + 3])))
    variance, mean = torch.var_mean(model[0][0](both), (0, 2, 3))
    torch.testing.assert_close((model[0][1].running_mean, model[0][1].running_var), (mean, variance))


@pytest.mark.parametrize("maps", ["softmax", "entropy"])
def test_output_adversarial_judges_the_maps_and_moves_only_the_encoder(maps):
    adversary, step, model = rig("output_adversarial", "segmentation", maps=maps)
    chances = model(OTHERS).softmax(1)
    expected = chances if maps == "softmax" else -chances * chances.log() / torch.tensor(3.0).log()
    torch.testing.assert_close(adversary.judged(step)[1], expected)
    adversary.bound = float("inf")
    (sum(adversary(step).values()) + 0 * step.source_logits.sum()).backward()
    assert model[0][0].weight.grad.any() and not model[1].weight.grad.any()
    assert adversary.discriminator[0].weight.grad.any()


def test_self_training_learns_the_confident_labels_of_a_moving_average():
    teaching, step, model = rig("self_training", "segmentation", mix=False, mask=0, threshold=0.5, decay=0.9)
    confidence, labels = model(OTHERS).softmax(1).max(1)
    assert 0 < (confidence < 0.5).float().mean() < 1
    expected = teaching.loss(model(OTHERS), labels.masked_fill(confidence < 0.5, -1))
    torch.testing.assert_close(teaching(step)["self_training"], expected)
    before = model[1].weight.detach().clone()
    model[1].weight.data += 1
    teaching.after_step(step)
    torch.testing.assert_close(list(teaching.teacher.parameters())[-2], before + 0.1)


def test_classmix_pastes_whole_classes_with_their_labels_and_masking_hides_only_the_input():
    seen = []
    for options in ({"mask": 0}, {"mask": 0.5, "mix": False}):
        teaching, step, model = rig("self_training", "segmentation", threshold=0, **options)
        taught = model(OTHERS).argmax(1)
        step.network.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        teaching.loss = lambda logits, labels: seen.append(labels) or logits.sum()
        teaching(step)
    mixed, mixed_labels, masked, masked_labels = seen
    pasted = (mixed == IMAGES).all(1)
    assert 0 < pasted.float().mean() < 1 and torch.equal(mixed, torch.where(pasted[:, None], IMAGES, OTHERS))
    assert torch.equal(mixed_labels, torch.where(pasted, MASKS, taught))
    assert all(
        len(own[mask == index].unique()) == 1 for own, mask in zip(pasted, MASKS, strict=True) for index in range(3)
    )
    assert 0.3 < (masked == 0).float().mean() < 0.7 and torch.equal(masked_labels, taught)


def test_balancing_steers_the_labels_to_the_sources_proportions():
    teaching, step, _ = rig("self_training")
    counts = sum(teaching.pseudo_labels(step).bincount(minlength=3) for _ in range(200))
    assert counts.min() > 0.8 * counts.max()


def test_neighbourhood_is_the_chance_of_differing_from_the_nearest():
    attraction, step, model = rig("neighbourhood", count=1)
    attraction.before_stage(step.network, step.target)
    points, chances = nn.functional.normalize(model[0](OTHERS) - model[0](OTHERS).mean(0)), model(OTHERS).softmax(1)
    nearest = torch.cdist(points, points).argsort()[:, 1]
    torch.testing.assert_close(attraction(step)["neighbourhood"], 1 - (chances * chances[nearest]).sum(1).mean())


def test_target_images_skip_what_no_method_needs():
    for name, expected in (("mmd", [12, 6]), ("adabn", [6, 6])):
        built, step, _ = rig(name)
        sizes = []
        for part in (step.network.encoder, step.network.head):
            part.register_forward_pre_hook(lambda _, inputs, sizes=sizes: sizes.append(len(inputs[0])))
        built(step), step.supervised_logits()
        assert sizes == expected


def test_methods_that_do_not_fit_the_network_or_the_task_say_so(train):
    for name, words in (("adabn", "needs BatchNorm"), ("output_adversarial", "does not fit classification")):
        with pytest.raises(adakit.InputError, match=words):
            train(method=name)


def test_segmentation_methods_combine(train, streets):
    names = ["output_adversarial", "self_training", "entropy", "adabn"]
    results = train(**RESNET, source=streets, target=streets, method=names)
    assert {"adversarial", "self_training", "entropy"} <= logged(results, "+".join(names))[-1].keys()


def test_a_few_target_labels_teach_what_the_source_cannot(train, tmp_path):
    swapped = class_folders(tmp_path / "swapped", names=("green", "blue", "red"), seed=5, gain=0.3)
    results = train(target=swapped, target_labelled=swapped, target_test=swapped, steps=150, batch_size=8, lr=0.003)
    assert results["source_only"]["target"] < 40 < 60 < results["candidates"]["few_labels"]["target"]
    assert "--target-labelled" in results["warnings"][0]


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


def test_auto_also_tries_the_adversary_when_it_is_given_a_setting(train):
    assert list(train(method="auto", extra="noise")["candidates"]) == ["source_only", "anchored", "adversarial"]


def test_autos_choice_does_not_depend_on_the_test_labels(train, dusk, day):
    runs = [train(method="auto", target_test=test, set=["mcc.weight=2"]) for test in (dusk, day, None)]
    assert len(set(map(weights, runs))) == 1 and {"source_only", "anchored", "mcc"} == runs[0]["candidates"].keys()


def test_a_segmenters_discriminator_cannot_see_class_proportions():
    """Both domains show the same colours, each a class, in other amounts."""
    adversary, step, model = rig("adversarial", "segmentation", disc="mlp")
    model[0][0].weight.data, model[1].weight.data = (
        torch.eye(4, 3)[..., None, None],
        50 * torch.eye(3, 4)[..., None, None],
    )
    source, target = (torch.eye(3)[masks].permute(0, 3, 1, 2) for masks in (MASKS, MASKS // 2))
    model[0][0].bias.data.zero_()
    step = Step(step.network, source, MASKS, Batch(target), range(6), progress=0.5)
    plain, within = (
        (first - second).mean((0, 2, 3)).norm() for first, second in (step.detached_features, adversary.judged(step))
    )
    assert plain > 0.3 and within < 1e-3


def test_a_segmenters_batchnorm_learns_nothing_from_the_target():
    _, step, model = rig("entropy", "segmentation")
    step.network.train(lambda _: False)
    step.network.encode(IMAGES, OTHERS + 5)
    torch.testing.assert_close(model[0][1].running_mean, 0.1 * model[0][0](IMAGES).mean((0, 2, 3)))
    assert model[0][1].training
