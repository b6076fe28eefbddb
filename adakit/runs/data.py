"""All the data of one run, read and checked together."""

import logging
from dataclasses import dataclass

from adakit.callbacks import Callback
from adakit.data.classes import ClassMap
from adakit.data.image_set import ImageSet
from adakit.data.reading import DataReader
from adakit.errors import InputError
from adakit.settings import Settings

log = logging.getLogger("adakit")
_FLAGS = ("--source", "--target", "--oracle", "--source-test", "--target-test")


@dataclass(frozen=True)
class RunData:
    """`training` and `held_out` index the source. A test set is None if there is none, or it has no labels."""

    classes: ClassMap
    source: ImageSet
    training: list[int]
    held_out: list[int]
    target: ImageSet
    source_test: ImageSet | None
    target_test: ImageSet | None
    oracle: ImageSet | None
    synthetic: bool
    skipped: list[str]

    def fingerprints(self) -> dict[str, str]:
        """Of all that trains, so that a resumed run can tell if it has changed."""
        sets = {"source": self.source, "target": self.target, "oracle": self.oracle}
        return {name: images.fingerprint(with_labels=True) for name, images in sets.items() if images}

    def overlaps(self) -> list[str]:
        """Warnings for test images that also train with their labels."""
        warnings = []
        for trained, images in (("source", self.source.subset(self.training)), ("oracle", self.oracle)):
            seen = {item.facts.digest for item in images.items} if images else set()
            for flag, test in (("--source-test", self.source_test), ("--target-test", self.target_test)):
                shared = [item.sample.image for item in test.items if item.facts.digest in seen] if test else []
                if shared:
                    warnings.append(
                        f"{len(shared)} of the {flag} images also appear in the labelled training data (--{trained}), "
                        f"such as {shared[0]}. Scores on them are too high."
                    )
        return warnings


def read_run_data(settings: Settings, callback: Callback) -> RunData:
    reader = DataReader(settings, callback)
    source = reader.read(settings.source, "train", labelled=True).by_content()
    reader.require_two_classes(source, settings.source)
    target = reader.read(settings.target, "train", labelled=False).by_content()
    if reader.classes is None or len(reader.classes.names) < 2:
        reader.raise_problems()  # without classes, each label of the other sets would be one more problem
    oracle = reader.read(settings.oracle, "train", labelled=True).by_content()
    tests = [reader.read(paths, "test", True).by_content() for paths in (settings.source_test, settings.target_test)]
    reader.raise_problems()
    for flag, images in zip(_FLAGS, (source, target, oracle, *tests), strict=True):
        if images:
            layouts = dict.fromkeys(item.dataset.layout for item in images.items)
            log.info("%s: %s images (%s)", flag, f"{len(images):,}", "; ".join(layouts))
    if oracle and not oracle.labelled:
        raise InputError(f"--oracle needs labels, and {', '.join(settings.oracle)} has none.")
    for flag, test in zip(_FLAGS[-2:], tests, strict=True):
        if test and not test.labelled:
            log.warning("%s has no labels, so it is not scored.", flag)
    source_test, target_test = (test if test and test.labelled else None for test in tests)
    training, held_out = (list(range(len(source))), []) if settings.source_test else source.hold_out()
    assert reader.classes is not None
    synthetic = any(dataset.synthetic for dataset in reader.datasets.values())
    return RunData(
        reader.classes, source, training, held_out, target, source_test, target_test, oracle or None, synthetic,
        reader.skipped,
    )  # fmt: skip
