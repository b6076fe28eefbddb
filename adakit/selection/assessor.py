"""Looks at the network after each phase. The target's test labels give scores, and reach nothing that chooses."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from adakit.features.feeds import Feed, chunks
from adakit.features.run_feeds import Feeds, Fold, ScoredSet
from adakit.model.network import Network
from adakit.runtime import ranks
from adakit.runtime.callbacks import Callback
from adakit.selection.augmented import AugmentedSample
from adakit.selection.choice import SOURCE_ONLY, Comparison
from adakit.selection.evidence import Evidence, Observation, observe
from adakit.selection.scoring import score
from adakit.settings import Settings
from adakit.tasks.contract import Task, require_finite
from adakit.tasks.gains import Gain
from adakit.tasks.scorer import Scorer
from adakit.training.target_estimate import Estimate

_DIAGNOSED_IMAGES, _DIAGNOSED_MAPS = 1000, 40  # of the source: enough for its mean confidence
_LABELS = "labelled target"


def score_network(task: Task, network: Network, images: ScoredSet, callback: Callback) -> Scorer:
    network.eval()
    layers = network.trained_layers()

    def outputs_of(indices: Sequence[int]) -> Tensor:
        return layers(images.feed.batch(indices, augmented=False)[0])

    return score(task, list(chunks(len(images.feed), network.features.image_size)), outputs_of, images.truth, callback)


class Assessor:
    """Made just after the warm-up, whose features are the reference for every candidate.

    `waypoints` are the domains that a gradual run passes before its last. `estimate` is of the validation images,
    and is set once source only has trained. In a run that `trusts_teacher`, it is that model's.
    """

    estimate: Estimate
    trusts_teacher = False

    def __init__(
        self,
        settings: Settings,
        task: Task,
        network: Network,
        feeds: Feeds,
        waypoints: Sequence[Feed],
        callback: Callback,
    ) -> None:
        self.settings, self.task, self.network, self.feeds, self.callback = settings, task, network, feeds, callback
        self.reference = self.observe(feeds.validation).reference
        source = self.observe(feeds.source) if feeds.source else None
        self.source_reference = (source.reference, source.labels) if source else (self.reference[:0], torch.empty(0))
        self.waypoints = [(self.observe(feed).reference, feed) for feed in waypoints]
        self.augmented = AugmentedSample(network, feeds.pictures)
        self.scores: dict[str, dict[str, Any]] = {}
        self.scorers: dict[str, dict[str, Scorer]] = defaultdict(dict)
        self.validation: dict[str, dict[str, float]] = {}
        self.predictions: dict[str, Tensor] = {}
        self.on_source: Observation | None = None
        self._stages: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def observe(self, feed: Feed, images: int | None = None) -> Observation:
        return observe(self.network, feed, images, as_rows=self.task.rows)

    def assess(self, name: str) -> None:
        scorers = {domain: self._score(test) for domain, test in self.feeds.tests.items()}
        self.scores[name] = {domain: scorer.scores() for domain, scorer in scorers.items()}
        self.scorers[name] |= scorers

    def validate(self, name: str) -> None:
        self.validation[name] = ranks.from_main(lambda: self._validate(name))

    def assess_fold(self, name: str, fold: Fold) -> None:
        """The network has not trained on the labelled target images that `fold` scores."""
        assert self.feeds.few is not None
        scorer = self._score(self.feeds.few.subset(fold.scored))
        earlier = self.scorers[name].get(_LABELS)
        self.scorers[name][_LABELS] = earlier.merge(scorer) if earlier else scorer

    def measured_gain(self, name: str, domain: str) -> Gain | None:
        before, after = (self.scorers[each].get(domain) for each in (SOURCE_ONLY, name))
        return after.gain_over(before) if before and after and after.by_image else None

    def comparison(self, name: str) -> Comparison:
        lead = sum(self.validation[name].values()) - sum(self.validation[SOURCE_ONLY].values())
        on_source, on_labels = self.measured_gain(name, "source"), self.measured_gain(name, _LABELS)
        return Comparison(lead, self._estimated_gain(name), on_source, on_labels, self.estimate.abstains)

    def assess_stage(self, name: str) -> None:
        self._stages[name].append({domain: self._score(test).scores() for domain, test in self.feeds.tests.items()})

    def stages(self) -> dict[str, list[dict[str, float]]]:
        """By candidate, every domain's score after each stage of a gradual run."""

        def by_domain(stage: dict[str, Any]) -> dict[str, float]:
            return {domain: scores[self.task.metric] for domain, scores in stage.items()}

        return {name: list(map(by_domain, [*earlier, self.scores[name]])) for name, earlier in self._stages.items()}

    def _estimated_gain(self, name: str) -> Gain:
        before, after = self.predictions[SOURCE_ONLY], self.predictions[name]
        is_independent = self.network.starts_from_vectors
        estimate = self.estimate.probabilities if is_independent else self.estimate.trusting(after, before)
        return self.task.estimated_gain(estimate, before, after)

    def _validate(self, name: str) -> dict[str, float]:
        seen = self.observe(self.feeds.validation)
        require_finite(seen.probabilities)
        self.predictions[name] = seen.probabilities
        if name == SOURCE_ONLY and self.feeds.source:
            images = _DIAGNOSED_MAPS if self.task.is_dense else _DIAGNOSED_IMAGES
            self.on_source = self.observe(self.feeds.source, images)
        source_reference, source_labels = self.source_reference
        evidence = Evidence(
            probabilities=seen.probabilities,
            baseline=self.predictions[SOURCE_ONLY],
            features=seen.features,
            reference=self.reference,
            source_reference=source_reference,
            source_labels=source_labels,
            source_score=self._source_score(name),
            baseline_source_score=self._source_score(SOURCE_ONLY),
            under_augmentation=self.augmented.classes,
            frozen_reference=self.network.starts_from_vectors,
            waypoints=[(rows, self.observe(feed).probabilities.argmax(1)) for rows, feed in self.waypoints],
            estimate=self.estimate.probabilities if self.task.has_classes else None,
            gain=None if name == SOURCE_ONLY else self._estimated_gain(name),  # chance is the challenger's to rule out
        )
        return {each: float(self.settings.create("validator", each, evidence)) for each in self.settings.validator}

    def _source_score(self, name: str) -> float | None:
        return self.scores[name].get("source", {}).get(self.task.metric)

    def _score(self, images: ScoredSet) -> Scorer:
        return score_network(self.task, self.network, images, self.callback)
