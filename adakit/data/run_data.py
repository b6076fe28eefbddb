"""All the data of one run, read and checked together."""

import logging
from dataclasses import dataclass

from adakit.data.image_set import ImageSet
from adakit.data.reading import DataReader
from adakit.errors import InputError
from adakit.labels.classes import ClassMap
from adakit.runtime.callbacks import Callback
from adakit.settings import Settings

log = logging.getLogger("adakit")


@dataclass(frozen=True)
class RunData:
    """`training` and `held_out` index the source. `tests` are by domain: source, via 1, via 2 ... and target.

    A set that the run was not given is empty.
    """

    classes: ClassMap
    source: ImageSet
    training: list[int]
    held_out: list[int]
    via: list[ImageSet]
    target: ImageSet
    target_labelled: ImageSet
    oracle: ImageSet
    tests: dict[str, ImageSet]
    synthetic: bool
    skipped: list[str]

    def fingerprints(self) -> dict[str, str]:
        """Of all that trains, so that a resumed run can tell if it has changed."""
        sets = {"source": self.source, "target": self.target, "oracle": self.oracle}
        sets |= {"labelled target": self.target_labelled} | {f"via {n}": each for n, each in enumerate(self.via, 1)}
        return {name: images.fingerprint(with_labels=True) for name, images in sets.items() if images}

    def overlaps(self) -> list[str]:
        """Warnings for test sets that consist of images that train with their labels."""
        warnings, source = [], self.source.subset(self.training)
        for trained, images in (("source", source), ("oracle", self.oracle), ("target-labelled", self.target_labelled)):
            seen = {item.facts.digest for item in images.items}
            for domain, test in self.tests.items():
                if shared := [item.sample.image for item in test.items if item.facts.digest in seen]:
                    warnings.append(
                        f"{len(shared)} of the {_test_flag(domain)} images also appear in the labelled training data "
                        f"(--{trained}), such as {shared[0]}. Scores on them are too high."
                    )
        return warnings


def read_run_data(settings: Settings, callback: Callback, classes: ClassMap | None = None) -> RunData:
    """`classes` are those of the model that the run continues."""
    _require_usable(settings)
    reader = DataReader(settings, callback, classes)
    source = reader.read(settings.source, "train", labelled=True).by_content()
    if classes is None:
        reader.require_learnable(source, settings.source)
    if settings.source_images and not reader.problems:
        source = source.subset(sorted(source.classes_in_turn()[: settings.source_images]))
    via = [reader.read([path], "train", labelled=False).by_content() for path in settings.via]
    target = reader.read(settings.target, "train", labelled=False).by_content()
    if reader.classes is None or (reader.problems and len(reader.classes.names) < 2):
        reader.raise_problems()  # without classes, each label of the other sets would be one more problem
    few = reader.read(settings.target_labelled, "train", True, "target-labelled").by_content()
    oracle = reader.read(settings.oracle, "train", True, "oracle").by_content()
    places = {"source": settings.source_test} | {f"via {n}": (path,) for n, path in enumerate(settings.via_test, 1)}
    places["target"] = settings.target_test
    tests = {
        domain: reader.read(paths, "test", True, _test_flag(domain).lstrip("-")).by_content()
        for domain, paths in places.items()
        if paths
    }
    reader.raise_problems()
    supervised = [("--source", source), ("--target-labelled", few), ("--oracle", oracle)]
    unsupervised = [*(("--via", images) for images in via), ("--target", target)]
    for flag, images in (*supervised, *unsupervised, *((_test_flag(name), test) for name, test in tests.items())):
        if images:
            layouts = dict.fromkeys(item.dataset.layout for item in images.items)
            log.info("%s: %s images (%s)", flag, f"{len(images):,}", "; ".join(layouts))
    for flag, images in supervised:
        if images and not images.labelled:
            raise InputError(f"{flag} needs labels, and has none.")
    if settings.stages > len(target):
        raise InputError(f"--stages ({settings.stages}) is more than the target has images ({len(target)}).")
    for domain in [domain for domain, test in tests.items() if not test.labelled]:
        log.warning("%s has no labels, so it is not scored.", _test_flag(domain))
        del tests[domain]
    training, held_out = source.hold_out() if source and not settings.source_test else (list(range(len(source))), [])
    trained = {item.facts.digest for images in (source, few, oracle) for item in images.items}
    tests = {domain: _without(trained, test, _test_flag(domain)) for domain, test in tests.items()}
    assert reader.classes is not None
    synthetic = any(dataset.synthetic for dataset in reader.datasets.values())
    return RunData(
        reader.classes, source, training, held_out, via, target, few, oracle, tests, synthetic, reader.skipped
    )


def _require_usable(settings: Settings) -> None:
    for flag in (entry.partition("=")[0] for entry in settings.label_map):
        if not getattr(settings, flag.replace("-", "_")):
            raise InputError(f"--label-map names {flag}, but --{flag} is not given.")
    for key, value in settings.as_table().items():
        for text in map(str, value if isinstance(value, tuple) else [value]):
            if text.encode(errors="replace").decode() != text:
                raise InputError(
                    f"--{key.replace('_', '-')} {text!a} is not UTF-8, so the run's config.toml could not hold it. "
                    "Rename that file or folder; the names inside it may stay."
                )


def _without(trained: set[str], test: ImageSet, flag: str) -> ImageSet:
    """An image that trains with its label is not scored. If all do, the user has asked for a score on training data."""
    unseen = [index for index, item in enumerate(test.items) if item.facts.digest not in trained]
    if not 0 < len(unseen) < len(test):
        return test
    log.info("%s: %s images also train with their labels, and are not scored.", flag, f"{len(test) - len(unseen):,}")
    return test.subset(unseen)


def _test_flag(domain: str) -> str:
    return f"--{domain.split()[0]}-test"
