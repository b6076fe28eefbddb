"""Looks at the network after each phase. The target's test labels give scores, and reach nothing that chooses."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from adakit.data.image_set import ImageSet
from adakit.data.run_data import RunData
from adakit.features.feeds import Feed, Subset
from adakit.features.planner import FeedPlanner
from adakit.features.run_feeds import Feeds
from adakit.runtime import ranks
from adakit.selection.choice import SOURCE_ONLY, Comparison
from adakit.selection.evidence import AugmentedSample, Evidence, Observation, observe
from adakit.selection.gains import Gain, estimated_gain, measured_gain
from adakit.selection.lessons import Fold
from adakit.selection.scoring import score
from adakit.settings import Settings
from adakit.tasks import Scorer, Task, require_finite
from adakit.training.target_estimate import Estimate

_DIAGNOSED_IMAGES = {"classification": 1000, "segmentation": 40}
_LABELS = "labelled target"


class Assessor:
    """Made just after the warm-up, whose features are the reference for every candidate.

    `waypoints` are the domains that a gradual run passes before its last. `estimate` is of the validation images,
    and is set once source only has trained.
    """

    estimate: Estimate

    def __init__(
        self, settings: Settings, data: RunData, feeds: Feeds, planner: FeedPlanner, waypoints: Sequence[Feed]
    ) -> None:
        self.settings, self.data, self.feeds = settings, data, feeds
        self.planner, self.network = planner, planner.network
        self.metric = Task(data.classes.task).metric
        images, self.target = feeds.validation
        self.reference = observe(self.network, self.target).reference
        source = observe(self.network, feeds.source) if feeds.source else None
        self.source_reference = (source.reference, source.labels) if source else (self.reference[:0], torch.empty(0))
        self.waypoints = [(observe(self.network, feed).reference, feed) for feed in waypoints]
        self.augmented = AugmentedSample(self.network, planner.fresh(images))
        self.scores: dict[str, dict[str, Any]] = {}
        self.scorers: dict[str, dict[str, Scorer]] = defaultdict(dict)
        self.validation: dict[str, dict[str, float]] = {}
        self.predictions: dict[str, Tensor] = {}
        self.on_source: Observation | None = None
        self._stages: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def assess(self, name: str, validate: bool) -> None:
        scorers = {domain: self._score(*test) for domain, test in self.feeds.tests.items()}
        self.scores[name] = {domain: scorer.scores() for domain, scorer in scorers.items()}
        self.scorers[name] |= scorers
        if validate:
            self.validation[name] = ranks.from_main(lambda: self._validate(name))

    def assess_fold(self, name: str, fold: Fold) -> None:
        """The network has not trained on the labelled target images that `fold` scores."""
        assert self.feeds.few is not None
        scorer = self._score(self.data.target_labelled.subset(fold.scored), Subset(self.feeds.few, fold.scored))
        earlier = self.scorers[name].get(_LABELS)
        self.scorers[name][_LABELS] = earlier.merge(scorer) if earlier else scorer

    def measured_gain(self, name: str, domain: str) -> Gain | None:
        before, after = (self.scorers[each].get(domain) for each in (SOURCE_ONLY, name))
        return measured_gain(before, after) if before and after else None

    def comparison(self, name: str) -> Comparison:
        lead = sum(self.validation[name].values()) - sum(self.validation[SOURCE_ONLY].values())
        on_source, on_labels = self.measured_gain(name, "source"), self.measured_gain(name, _LABELS)
        return Comparison(lead, self._estimated_gain(name), on_source, on_labels, self.estimate.abstains)

    def assess_stage(self, name: str) -> None:
        self._stages[name].append({domain: self._score(*test).scores() for domain, test in self.feeds.tests.items()})

    def stages(self) -> dict[str, list[dict[str, float]]]:
        """By candidate, every domain's score after each stage of a gradual run."""
        return {
            name: [
                {domain: own[self.metric] for domain, own in stage.items()} for stage in (*earlier, self.scores[name])
            ]
            for name, earlier in self._stages.items()
        }

    def _estimated_gain(self, name: str) -> Gain:
        before, after = self.predictions[SOURCE_ONLY], self.predictions[name]
        is_frozen = self.network.starts_from_vectors
        estimate = self.estimate.probabilities if is_frozen else self.estimate.trusting(after, before)
        return estimated_gain(estimate, before, after, by_class=self.metric == "miou")

    def _validate(self, name: str) -> dict[str, float]:
        seen = observe(self.network, self.target)
        require_finite(seen.probabilities)
        self.predictions[name] = seen.probabilities
        if name == SOURCE_ONLY and self.feeds.source:
            self.on_source = observe(self.network, self.feeds.source, _DIAGNOSED_IMAGES[self.data.classes.task])
        own, baseline = (self.scores[each].get("source", {}).get(self.metric) for each in (name, SOURCE_ONLY))
        waypoints = [(rows, observe(self.network, feed).probabilities.argmax(1)) for rows, feed in self.waypoints]
        gain = None if name == SOURCE_ONLY else self._estimated_gain(name)  # chance is the challenger's to rule out
        evidence = Evidence(
            seen.probabilities, self.predictions[SOURCE_ONLY], seen.features, self.reference, *self.source_reference,
            own, baseline, self.augmented.classes, self.network.starts_from_vectors, waypoints,
            self.estimate.probabilities, gain,
        )  # fmt: skip
        return {each: float(self.settings.create("validator", each, evidence)) for each in self.settings.validator}

    def _score(self, images: ImageSet, feed: Feed) -> Scorer:
        self.network.eval()
        layers, size = self.network.trained_layers(), self.planner.backbone.preprocessing.size
        return score(
            lambda indices: layers(feed.batch(indices, augmented=False)[0]),
            images, size, self.data.classes, self.settings.free_space, self.planner.callback,
        )  # fmt: skip
