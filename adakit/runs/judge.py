"""Looks at the network after each phase. Test labels give scores, and reach nothing that chooses."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from adakit import ranks
from adakit.data.feeds import Feed
from adakit.data.image_set import ImageSet
from adakit.runs.candidates import SOURCE_ONLY
from adakit.runs.data import RunData
from adakit.runs.diagnoses import Symptoms, diagnose
from adakit.runs.feeds import Feeds
from adakit.runs.scoring import require_finite, score
from adakit.runs.supply import Supply
from adakit.settings import Settings
from adakit.tasks import Scorer, Task
from adakit.training.evidence import AugmentedSample, Evidence, Observation, observe

_DIAGNOSED_IMAGES = {"classification": 1000, "segmentation": 40}


class Judge:
    """Made just after the warm-up, whose features are the reference for every candidate.

    `waypoints` are the domains that a gradual run passes before its last.
    """

    def __init__(
        self, settings: Settings, data: RunData, feeds: Feeds, supply: Supply, waypoints: Sequence[Feed]
    ) -> None:
        self.settings, self.data, self.feeds, self.supply, self.network = settings, data, feeds, supply, supply.network
        self.metric = Task(data.classes.task).metric
        images, self.target = feeds.validation
        self.reference = observe(self.network, self.target).reference
        source = observe(self.network, feeds.source) if feeds.source else None
        self.source_reference = (source.reference, source.labels) if source else (self.reference[:0], torch.empty(0))
        self.waypoints = [(observe(self.network, feed).reference, feed) for feed in waypoints]
        self.augmented = AugmentedSample(self.network, supply.fresh(images))
        self.scores: dict[str, dict[str, Any]] = {}
        self.confusion: dict[str, Counter[int]] = {}
        self.validation: dict[str, dict[str, float]] = {}
        self.predictions: dict[str, Tensor] = {}
        self.on_source: Observation | None = None
        self._stages: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def assess(self, name: str, validate: bool) -> None:
        scorers = {domain: self._score(*test) for domain, test in self.feeds.tests.items()}
        self.scores[name] = {domain: scorer.scores() for domain, scorer in scorers.items()}
        if "target" in scorers:
            self.confusion[name] = scorers["target"].pairs
        if validate:
            self.validation[name] = ranks.from_main(lambda: self._validate(name))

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

    def diagnoses(self, adapted: str, metrics: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
        steps = [line for line in metrics if line["phase"] == adapted]
        return diagnose(Symptoms(steps, self.predictions[SOURCE_ONLY], self.predictions[adapted], self.on_source))

    def _validate(self, name: str) -> dict[str, float]:
        seen = observe(self.network, self.target)
        require_finite(seen.probabilities)
        self.predictions[name] = seen.probabilities
        if name == SOURCE_ONLY and self.feeds.source:
            self.on_source = observe(self.network, self.feeds.source, _DIAGNOSED_IMAGES[self.data.classes.task])
        own, baseline = (self.scores[each].get("source", {}).get(self.metric) for each in (name, SOURCE_ONLY))
        waypoints = [(rows, observe(self.network, feed).probabilities.argmax(1)) for rows, feed in self.waypoints]
        evidence = Evidence(
            seen.probabilities, self.predictions[SOURCE_ONLY], seen.features, self.reference, *self.source_reference,
            own, baseline, self.augmented.classes, self.network.starts_from_vectors, waypoints,
        )  # fmt: skip
        return {each: float(self.settings.create("validator", each, evidence)) for each in self.settings.validator}

    def _score(self, images: ImageSet, feed: Feed) -> Scorer:
        self.network.eval()
        layers, size = self.network.trained_layers(), self.supply.backbone.preprocessing.size
        return score(
            lambda indices: layers(feed.batch(indices, augmented=False)[0]),
            images, size, self.data.classes, self.settings.free_space, self.supply.callback,
        )  # fmt: skip
