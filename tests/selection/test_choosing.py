"""The rule of choice, the gains that it rests on, and the verdict."""

import itertools
import math

import numpy as np
import pytest
import torch
from samples import class_folders, logged, task_of

from adakit import ImageSet, Item
from adakit.features.feeds import ImageFeed
from adakit.selection.assessor import Assessor
from adakit.selection.choice import Comparison, Standing, delivered_candidate
from adakit.selection.kernel import Labelled, SourceFit
from adakit.selection.verdict import Case, verdict
from adakit.tasks.gains import Gain
from adakit_plugins.tasks.class_labels import ClassLabel

CLEAR, THIN, NIL, HARM = Gain(10, 2, 100), Gain(4, 4, 25), Gain(0, 1, 100), Gain(-20, 3, 100)


def comparison(estimated, on_source=NIL, on_labels=None):
    return Comparison(estimated.least, estimated, on_source, on_labels)


@pytest.mark.parametrize(
    ("candidates", "delivered"),
    [
        ({"a": comparison(THIN)}, "source_only"),
        ({"a": comparison(THIN), "b": comparison(CLEAR), "c": comparison(Gain(6, 2, 100))}, "b"),
        ({"a": Comparison(5, HARM, NIL, None)}, "source_only"),
        ({"a": Comparison(5, HARM, NIL, None, abstains=True)}, "a"),
        ({"a": comparison(CLEAR, on_source=HARM)}, "source_only"),
        ({"a": comparison(CLEAR, on_source=Gain(-10, 9, 10))}, "a"),
        ({"a": comparison(CLEAR, on_labels=HARM)}, "source_only"),
        ({"a": comparison(CLEAR, on_labels=NIL), "b": comparison(HARM, on_labels=CLEAR)}, "b"),
        ({"a": comparison(CLEAR, on_labels=NIL), "b": comparison(NIL, on_labels=THIN)}, "a"),
    ],
)
def test_the_rule(candidates, delivered):
    assert delivered_candidate(candidates) == delivered


def estimated_gain(*rows):
    return task_of("classification").estimated_gain(*rows)


def measured_gain(before, after):
    return after.gain_over(before)


def test_one_changed_image_is_never_evidence_and_a_few_are():
    truth = torch.eye(3)[torch.arange(25) % 3]
    gains = [estimated_gain(truth, torch.cat([truth[:n].roll(1, 1), truth[n:]]), truth) for n in (0, 1, 3)]
    assert [each.points for each in gains] == pytest.approx([0, 4, 12])
    assert [each.least > 0 for each in gains] == [False, False, True]


def test_a_few_images_that_move_between_the_same_two_classes_are_not_evidence_but_many_are():
    truth = torch.eye(2)[torch.zeros(80, dtype=torch.long)]
    gains = [estimated_gain(truth, torch.cat([truth[:n].roll(1, 1), truth[n:]]), truth) for n in (6, 30)]
    assert [each.least > 0 for each in gains] == [False, True]


def scorer(task, predictions, truths):
    made = task_of(task).scorer()
    made.add(torch.eye(3)[torch.as_tensor(predictions)].movedim(-1, 1), list(torch.as_tensor(truths)))
    return made


@pytest.mark.parametrize(("task", "shape"), [("classification", (60,)), ("segmentation", (12, 4, 4))])
def test_the_paired_interval_covers_the_true_gain_about_95_times_in_100(task, shape):
    random = np.random.default_rng(0)

    def gain(shape):
        truth, luck = random.integers(3, size=shape), random.random(shape)
        before, after = luck < 0.3, (luck > 0.15) & (luck < 0.35)
        return measured_gain(*(scorer(task, (truth + wrong) % 3, truth) for wrong in (before, after)))

    true = gain((100 * shape[0], *shape[1:])).points
    covered = [low <= true <= high for low, high in (gain(shape).interval() for _ in range(150))]
    assert true > 5 and 0.9 < np.mean(covered) < 0.995


def test_the_gain_in_miou_is_that_of_the_scores_and_one_image_proves_nothing():
    truth, before, after = torch.randint(3, (3, 5, 6, 6), generator=torch.Generator().manual_seed(0))
    first, second = (scorer("segmentation", each, truth) for each in (before, after))
    assert measured_gain(first, second).points == pytest.approx(second.scores()["miou"] - first.scores()["miou"])
    single = measured_gain(*(scorer("segmentation", each[:1], truth[:1]) for each in (before, truth)))
    assert single.least < 0 and single.interval() == (-100, 100)


def test_every_verdict_is_plain():
    gains, flags = (CLEAR, THIN, HARM), (False, True)
    for estimated, source, labels, tested, *facts in itertools.product(
        gains, gains, *[(*gains, None)] * 2, flags, flags
    ):
        own = comparison(estimated, source, labels)
        words = verdict(Case("method", own, tested, *facts, synthetic=False))
        assert words.startswith("Delivered method") == own.is_earned
        assert not ("source only" in words and "helped" in words)
        assert ("no measurable change" in words) == (tested is THIN)
        assert ("adapting helped" in words) == (own.is_earned and tested is CLEAR)


def test_the_coupling_is_leave_one_out_regression():
    rows = torch.randn(14, 5, generator=torch.Generator().manual_seed(0))
    fit = SourceFit(Labelled(rows[:8], torch.arange(8) % 2), 2)
    whole, without_last = fit.field(rows[8:]), fit.field(rows[8:-1])
    assert not whole.coupling.diagonal().any() and whole.coupling.abs().sum() > 0.1
    torch.testing.assert_close(whole.scores[:-1], without_last.scores)
    assert fit.field(rows[:8]).scores.argmax(1).tolist() == [0, 1] * 4


def test_a_sample_of_a_large_source_holds_its_rare_classes():
    items = [Item(None, None, None, ClassLabel(index)) for index in [0] * 5 + [1, 2, 2]]
    assert ImageSet(items, None, 0).classes_in_turn() == [0, 5, 6, 1, 7, 2, 3, 4]


def test_few_labels_decide_and_score_no_model_that_trained_on_them(train, tmp_path, monkeypatch):
    """The target's classes have swapped colours, which only labels can tell."""
    few, rest = (class_folders(tmp_path / f"{seed}", ("green", "blue", "red"), seed=seed, gain=0.3) for seed in (5, 6))
    trained, scored, batch, assess_fold = set(), [], ImageFeed.batch, Assessor.assess_fold

    def spy_on_batches(feed, indices, augmented=True, **options):
        if augmented and str(few) in str(feed.images.items[0].sample.image):
            trained.update(indices)
        return batch(feed, indices, augmented, **options)

    def spy_on_scores(judge, name, fold):
        scored.append((name, set(fold.scored), set(trained)))
        assess_fold(judge, name, fold)
        trained.clear()

    monkeypatch.setattr(ImageFeed, "batch", spy_on_batches)
    monkeypatch.setattr(Assessor, "assess_fold", spy_on_scores)
    assess = Assessor.assess
    monkeypatch.setattr(Assessor, "assess", lambda *given, **more: assess(*given, **more) or trained.clear())
    results = train(target=rest, target_labelled=few, target_test=rest, steps=150, batch_size=8, lr=0.003, method="mmd")
    delivered = results["delivered"]["candidate"]
    assert results["candidates"][delivered]["standing"] == Standing.BACKED_BY_LABELS
    assert results["delivered"]["target"] > 60 and "18 labelled target images" in results["verdict"]
    rehearsals = [(held, seen) for name, held, seen in scored if name != "source_only"]
    assert len(rehearsals) == 4 and all(seen and not held & seen for held, seen in rehearsals)
    assert len(logged(results, "few_labels rehearsal 2")) == math.floor(105 / 2)


def test_the_verdict_doubts_test_labels_that_are_in_other_ids(train, dusk, tmp_path):
    swapped = class_folders(tmp_path / "swapped", ("green", "blue", "red"), seed=5)
    doubted, sound = ("--label-map" in train(target_test=test, steps=40)["verdict"] for test in (swapped, dusk))
    assert doubted and not sound
