"""Images with masks: files that pair by name, one side with few values, in parallel folders or side by side."""

import dataclasses
import functools
import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Sequence

from adakit import DataRequest, Dataset, InputError, Sample, is_image, part_of, visible_files
from adakit_plugins.readers.layouts import exported_class_file, label_folders_beside
from adakit_plugins.readers.mask_content import Look, is_mask, look_of, show_other_scenes, spread
from adakit_plugins.readers.names import IMAGE_FOLDER, MASK_ENDING, MASK_FOLDER, says_images, says_labels, under
from adakit_plugins.readers.pairing import Match, Series, matches, series_of, stem

_RUNS_GLANCED_AT, _RUN, _FILES_LOOKED_AT = 6, 3, 3  # a few files decide, so that recognising stays quick
_BLURRING_FORMATS = ("jpg", "jpeg")  # such masks have no clean outlines, and are refused for that
_LEAST_SHARE_INVOLVED = 1 / 3  # of all files; a few folders named "mask" or "frames" may be classes among others
_LEAST_SHARE_BESIDE = 1 / 4  # of a folder's files; a few pairs of names among photos are chance


def read(request: DataRequest, images: str | None = None, labels: str | None = None) -> Dataset | None:
    """Where several sets of files pair, `images` and `labels` pick them by a folder's name or the end of a file's."""
    names = [name for name in request.files if is_image(name)]
    if not names:
        return None
    dataset = _Tree(request, request.location, names, images, labels).dataset()
    if dataset is None and request.labelled and request.task != "classification":
        root, own, beside = label_folders_beside(request.path)
        masks = [f"{folder}/{name}" for folder in beside for name in visible_files(root / folder) if is_image(name)]
        if masks:
            inside = [f"{own}/{name}" for name in request.images]
            whole = dataclasses.replace(request, part=None, role="all")
            dataset = _Tree(whole, str(root), inside + masks, own, labels).dataset(by_names_alone=True)
    return dataset


class _Tree:
    """The image files below one folder, and which of them are masks."""

    def __init__(self, request: DataRequest, root: str, names: list[str], images: str | None, labels: str | None):
        self.request, self.root, self.count = request, root, len(names)
        self.series = series_of(names)
        self.chosen_images, self.chosen_masks = _picked(self.series, images), _picked(self.series, labels)

    def dataset(self, by_names_alone: bool = False) -> Dataset | None:
        masks, found = self._by_names()
        if not self._explains_all(masks, found) and self.request.task != "classification":
            masks, found = self._by_content(masks, guessing=not by_names_alone)
        if masks and not found and self.request.labelled and not by_names_alone:
            self._refuse_as_many_masks(masks)
        if not masks or not self._is_plausible(masks, found) or (by_names_alone and not found):
            return None
        self._require_one_reading(found)
        return self._paired(masks, found)

    def _full(self, name: str) -> str:
        return os.path.join(self.root, name)

    def _candidates(self, masks: Sequence[Series]) -> list[Series]:
        excluded = set(masks)
        return [each for each in self.chosen_images or self.series if each not in excluded]

    def _by_names(self) -> tuple[list[Series], list[Match]]:
        """Where the names leave no doubt nothing is opened, so that a target's masks stay unseen."""
        if self.chosen_masks:
            return self.chosen_masks, matches(self._candidates(self.chosen_masks), self.chosen_masks)
        photos = {
            posixpath.join(each.folder, stem(name))
            for each in self.series
            if each.suffix != "png"
            for name in each.files
        }
        unchosen = [each for each in self.series if each not in self.chosen_images]
        named = {each for each in unchosen if _is_named_as_masks(each, photos)}
        hinted = [
            each for each in unchosen if each in named or (says_labels(each.folder) and not says_images(each.folder))
        ]
        found = [
            match for match in matches(self._candidates(hinted), hinted, guessing=False) if _is_plain(match, named)
        ]
        has_image_folder = any(under(IMAGE_FOLDER, each.folder) for each in self._candidates(hinted))
        paired = {match.labels for match in found}
        beside_images = has_image_folder or any(under(MASK_FOLDER, each.folder) for each in paired)
        return [each for each in hinted if each in paired or (beside_images and under(MASK_FOLDER, each.folder))], found

    def _explains_all(self, masks: list[Series], found: list[Match]) -> bool:
        paired = {match.images for match in found}
        if self.chosen_masks or not found:  # other masks may lie among the rest
            return False
        return _in_image_folders(found) or paired.issuperset(self._candidates(masks))

    def _by_content(self, named: list[Series], guessing: bool) -> tuple[list[Series], list[Match]]:
        known = {*named, *self.chosen_images}
        masks = [*named, *self._with_few_values([each for each in self.series if each not in known])]
        return masks, matches(self._candidates(masks), self.chosen_masks or masks, guessing)

    def _with_few_values(self, series: list[Series]) -> list[Series]:
        @functools.cache
        def look(each: Series) -> Look | None:
            return look_of([self._full(name) for name in spread(each.files, _FILES_LOOKED_AT)])

        if len(series) + len(self.chosen_images) < 2:
            return []
        # In runs, so that a stride cannot fall on the images alone where each sample has a folder.
        starts = spread(range(0, len(series), _RUN), _RUNS_GLANCED_AT)
        glanced = [*self.chosen_images[:1], *(each for start in starts for each in series[start : start + _RUN])]
        richest = max((own.shades for own in map(look, glanced) if own), default=0)
        if not any(is_mask(look(each), richest) for each in glanced):
            return []
        return [each for each in series if is_mask(look(each), richest)]

    def _is_plausible(self, masks: list[Series], found: list[Match]) -> bool:
        if found:
            folders = {each.folder for each in masks} | {match.images.folder for match in found}
        else:  # masks that pair with nothing are a fault, but a class of plain pictures is none
            folders = {each.folder for each in masks if says_labels(each.folder)}
            folders |= {each.folder for each in self.series if folders and under(IMAGE_FOLDER, each.folder)}
        side_by_side = bool(found) and all(match.images.folder == match.labels.folder for match in found)
        if side_by_side and sum(len(match.pairs) for match in found) < _LEAST_SHARE_BESIDE * self.count:
            return False
        involved = sum(len(each.files) for each in self.series if each.folder in folders)
        return involved >= _LEAST_SHARE_INVOLVED * self.count

    def _refuse_as_many_masks(self, masks: list[Series]) -> None:
        images = self._candidates(masks)
        if sum(len(each.files) for each in masks) == sum(len(each.files) for each in images):
            raise InputError(
                f"{self.root}: {_title(masks[0])} look like the masks of {_title(images[0])}, but their names do not "
                "pair. List the pairs in a file, or give --task classification if the folders are classes."
            )

    def _require_one_reading(self, found: list[Match]) -> None:
        owners: dict[str, Match] = {}
        for match in found:
            for mask in match.pairs.values():
                other = owners.setdefault(mask, match).images
                if (other.folder, other.tags) != (match.images.folder, match.images.tags):
                    raise InputError(
                        f"{self.root}: the masks in {_title(match.labels)} fit both {_title(other)} and "
                        f"{_title(match.images)}. Give --set masks.images=NAME to choose the images, "
                        "or --task classification if the folders are classes."
                    )

    def _paired(self, masks: list[Series], found: list[Match]) -> Dataset | None:
        best = self._best_masks(found)
        names, passed_over = self._images(masks, found)
        if self.request.part and not any(self.request.part in (part_of(name), *name.split("/")) for name in names):
            return None
        names = self.request.in_part(sorted(names))
        if not self.request.labelled:
            dataset = Dataset("images, their masks unread", [Sample(self._full(name)) for name in names])
        elif found and best.keys().isdisjoint(names):  # this part has none
            dataset = Dataset("unlabelled images", [Sample(self._full(name)) for name in names])
        else:
            dataset = self._with_masks(names, best, found)
        if passed_over:
            dataset.notes.append(f"{self.root}: {_title(passed_over[0])} pair with nothing and are passed over.")
        return dataset

    def _with_masks(self, names: list[str], best: dict[str, Match], found: list[Match]) -> Dataset:
        pairs = {name: best[name].pairs[name] for name in names if name in best}
        dataset = Dataset("images with masks", [Sample(self._full(a), mask=self._full(b)) for a, b in pairs.items()])
        dataset.problems = [f"{self._full(name)} has no mask." for name in names if name not in best]
        used = list(dict.fromkeys(best[name] for name in pairs))
        if not used:
            return dataset
        self._require_same_scenes(used, dataset.samples)
        dataset.layout += ", as {} with {}".format(*next(iter(pairs.items())))
        dataset.class_file = exported_class_file(self._full(used[0].labels.folder))
        spare = {name for match in used for name in match.labels.files}.difference(*(m.pairs.values() for m in found))
        if spare:
            example = self._full(min(spare))
            dataset.notes.append(f"{len(spare)} masks have no image and are passed over, such as {example}.")
        return dataset

    def _best_masks(self, found: list[Match]) -> dict[str, Match]:
        """For each image, the match that gives its mask."""
        options = defaultdict(list)
        for match in found:
            for image in match.pairs:
                options[image].append(match)
        best = {}
        for image, own in options.items():
            own = [match for match in own if not match.distance.guessed] or own
            named = [match for match in own if _is_named_as_masks(match.labels, set())] if own[1:] else own
            best[image], *rivals = named or own
            if rivals and self.request.labelled:
                raise InputError(
                    f"{self._full(image)} has several masks: {best[image].pairs[image]} and {rivals[0].pairs[image]}. "
                    "Give --set masks.labels=NAME, with the right one's folder or the end of its name."
                )
        return best

    def _images(self, masks: list[Series], found: list[Match]) -> tuple[list[str], list[Series]]:
        """The names of the images, and the other pictures, such as previews, that lie beside an image folder."""
        folders = {match.images.folder for match in found}
        parts = set(map(part_of, folders))
        names, passed_over = [], []
        for each in self._candidates(masks):
            is_aside = each.folder not in folders and not under(IMAGE_FOLDER, each.folder) and _in_image_folders(found)
            if is_aside and part_of(each.folder) in (None, *parts):
                passed_over.append(each)
            else:
                names += each.files
        return names, passed_over

    def _require_same_scenes(self, used: list[Match], samples: list[Sample]) -> None:
        guessed = [match for match in used if match.distance.guessed and match.labels not in self.chosen_masks]
        if (
            guessed
            and guessed[0].labels.suffix not in _BLURRING_FORMATS
            and show_other_scenes([(sample.image, str(sample.mask)) for sample in samples])
        ):
            images, masks = _title(guessed[0].images), _title(guessed[0].labels)
            raise InputError(
                f"{self.root}: the masks in {masks} have the names of {images}, but seem to show other "
                "scenes. Give --set masks.labels=NAME, with the masks' folder, if they do belong together."
            )


def _picked(series: list[Series], name: str | None) -> list[Series]:
    """An option holds for every set of a run, so it picks nothing in a set that lacks such files."""
    if not name:
        return []
    in_folder = [each for each in series if f"/{name.strip('/')}/" in f"/{each.folder}/"]
    return in_folder or [each for each in series if all(stem(file).endswith(name) for file in each.files)]


def _is_named_as_masks(series: Series, photos: set[str]) -> bool:
    """`masks/x.png`, `x_mask.png`, or an `x.png` beside `x.jpg`."""
    first = stem(series.files[0])
    beside_photos = series.suffix == "png" and any(
        posixpath.join(series.folder, stem(name)) in photos for name in series.files
    )
    return under(MASK_FOLDER, series.folder) or bool(MASK_ENDING.search(first)) or beside_photos


def _is_plain(match: Match, named: Collection[Series]) -> bool:
    """Whether the names alone settle it. `x_L.png` may be the twin of `x_R.png`, and `face_mask/` a class."""
    if match.labels not in named:
        return says_images(match.images.folder) and not match.distance.guessed
    return under(MASK_FOLDER, match.labels.folder) or not match.distance.guessed


def _in_image_folders(found: list[Match]) -> bool:
    return bool(found) and not any(match.distance.not_an_image_folder for match in found)


def _title(series: Series) -> str:
    return f"files like {series.files[0]}"
