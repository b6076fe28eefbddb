import dataclasses

import pytest
import torch
from samples import RESNET

from adakit import Evidence
from adakit.settings import load_settings

TRUTH = torch.arange(40) // 10
CLUSTERS = torch.eye(4)[TRUTH] + 0.01 * torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
SPLIT, SINGLE, RENAMED = torch.arange(40) // 5, 0 * TRUTH, (TRUTH + 1) % 4


def validate(name, classes, source_score=90.0, augmented=None, **changes):
    """On four clusters of ten rows, which source only gets right."""
    width = 8 if classes is SPLIT else 4
    baseline = torch.eye(width)[TRUTH]
    chances = baseline if classes is None else torch.eye(width)[classes]
    rows = CLUSTERS, CLUSTERS, CLUSTERS, TRUTH
    evidence = Evidence(chances, baseline, *rows, source_score, 90.0, lambda: (classes, augmented))
    return load_settings().create("validator", name, dataclasses.replace(evidence, **changes))


@pytest.mark.parametrize("name", ["neighbours", "clusters", "information"])
def test_structure_scores_are_full_for_whole_clusters_and_nil_for_one_class(name):
    assert (validate(name, TRUTH), validate(name, SINGLE)) == pytest.approx((100, 0))


def test_neighbours_dislikes_split_clusters_and_only_reverse_notices_wrong_names():
    assert validate("neighbours", SPLIT) < 80 and validate("neighbours", RENAMED) == pytest.approx(100)
    assert validate("reverse", TRUTH) == pytest.approx(200) and validate("reverse", RENAMED) < 0


def test_reverse_follows_a_gradual_run_from_stage_to_stage():
    """The clusters turn into each other's places, a quarter of the way at a time."""
    stages = [CLUSTERS.lerp(CLUSTERS.roll(1, 1), share) for share in (0.25, 0.5, 0.75, 1)]
    far = {"reference": stages[-1]}
    assert validate("reverse", TRUTH, **far) < 0
    assert validate("reverse", TRUTH, **far, waypoints=[(rows, TRUTH) for rows in stages[:-1]]) > 180
    assert validate("reverse", RENAMED, **far, waypoints=[(rows, TRUTH) for rows in stages[:-1]]) < 50


def test_without_a_source_reverse_still_notices_wrong_names():
    nothing = {"source_reference": CLUSTERS[:0], "source_labels": TRUTH[:0]}
    assert validate("reverse", TRUTH, **nothing) == pytest.approx(200) and validate("reverse", RENAMED, **nothing) < 0


def test_variety_counts_classes_up_to_the_sources():
    assert [validate("variety", classes) for classes in (TRUTH, TRUTH // 2)] == pytest.approx([30, 30 / 8])
    assert validate("variety", TRUTH, source_labels=TRUTH // 2) == pytest.approx(30 / 8)


def test_vetoes_and_the_head_start():
    assert validate("collapse", TRUTH) == 0 and validate("collapse", SINGLE) < -500
    assert validate("caution", None) == 2 and validate("caution", RENAMED, source_score=85) < -500
    assert validate("caution", RENAMED) == validate("caution", TRUTH, source_score=85) == 0
    assert validate("caution", TRUTH, source_score=70) == -15
    assert validate("caution", RENAMED, source_score=88, waypoints=[(CLUSTERS, TRUTH)] * 3) == 0


def test_consistency_is_agreement_beyond_chance():
    assert (
        validate("consistency", TRUTH, augmented=TRUTH) == 100
        and validate("consistency", SINGLE, augmented=SINGLE) == 0
    )


def test_consistency_follows_pixels_through_crops_and_flips(train, streets):
    data = {"source": streets, "target": streets, "image_size": "64x64"}
    results = train(**RESNET | data, steps=40, lr=0.01, validator="consistency")
    assert results["candidates"]["source_only"]["validators"]["consistency"] > 70


def test_a_large_target_is_validated_on_images_that_do_not_train(train, monkeypatch):
    from adakit.features import run_feeds
    from adakit.workflows import job

    made = []
    monkeypatch.setattr(run_feeds, "_LEAST_TO_HOLD_OUT", 10)
    monkeypatch.setattr(job, "prepare_feeds", lambda *given: made.append(run_feeds.prepare_feeds(*given)) or made[0])
    train()
    assert (list(made[0].validation.indices), list(made[0].target.indices)) == ([*range(4)], [*range(4, 18)])
