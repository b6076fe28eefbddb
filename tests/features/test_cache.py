"""The cache changes no result, whatever happens to it."""

import functools
import os
import shutil
from pathlib import Path

import pytest
import torch
from samples import RESNET, At, class_folders, content, masked_folder, read, stripes, weights

from adakit.features.augmentation_key import behaviour_key
from adakit.features.cached_feed import CachedFeed

CACHED = {"freeze": "pool1", "views": 2}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ADAKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(cache):
    found = [path for path in (cache / "features").iterdir() if not path.name.startswith(".")]
    assert found
    return found


def scramble(cache):
    for path in entries(cache):
        with path.open("r+b") as stream:
            stream.write(b"\x42" * path.stat().st_size)


def test_a_damaged_entry_is_computed_again(train, cache):
    expected = weights(train(**CACHED))
    before = {path: (path.read_bytes(), path.stat()) for path in entries(cache)}
    scramble(cache)
    for path, (_, stat) in before.items():
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert weights(train(**CACHED)) == expected
    assert all(path.read_bytes() == stored for path, (stored, _) in before.items())


@pytest.mark.parametrize("harm", ["clear", "remove", "scramble"])
def test_a_run_outlives_harm_to_the_cache(train, cache, cli, harm):
    expected = weights(train(**CACHED))
    actions = {
        "clear": lambda: cli("cache", "--clear"),
        "remove": lambda: shutil.rmtree(cache),
        "scramble": lambda: scramble(cache),
    }
    assert weights(train(**CACHED, callbacks=[At("source_only", 3, actions[harm])])) == expected


@pytest.fixture
def computed(monkeypatch):
    """The views that go through the trunk."""
    views, through_trunk = [], CachedFeed._through_trunk
    monkeypatch.setattr(CachedFeed, "_through_trunk", lambda feed, own: views.extend(own) or through_trunk(feed, own))
    return views


def test_only_new_images_are_computed_and_the_model_is_that_of_an_empty_cache(train, cache, dusk, tmp_path, computed):
    train(**CACHED, target_test=dusk)
    assert len(computed) == 2 * (18 + 18)
    grown = shutil.copytree(dusk, tmp_path / "grown")
    class_folders(grown / "later", count=1, seed=7)
    computed.clear()
    warm = weights(train(**CACHED, target=grown))
    assert len(computed) == 2 * 3
    train(**CACHED, target=grown / "red")
    assert len(computed) == 2 * 3
    shutil.rmtree(cache)
    assert weights(train(**CACHED, target=grown)) == warm


def test_masks_follow_their_labels_and_plain_features_need_none(train, cache, streets, tmp_path, computed):
    settings = RESNET | {"freeze": "stage2", "views": 1, "target": streets}
    first = weights(train(**settings, source=streets))
    assert len(computed) == 6
    relabelled = masked_folder(tmp_path / "relabelled", mask=stripes((2, 1, 0)))
    second = weights(train(**settings, source=relabelled))
    assert len(computed) == 6 and second != first
    shutil.rmtree(cache)
    assert weights(train(**settings, source=relabelled)) == second


def test_damaged_file_checks_are_made_again(day, cache):
    images = read(day)[1]
    (store,) = (cache / "checks").glob("*.sqlite")
    store.write_bytes(store.read_bytes().replace(images.items[0].facts.digest.encode(), b"0" * 24))
    assert content(read(day)[1]) == content(images)
    store.write_bytes(b"\x42" * 8192)
    assert content(read(day)[1]) == content(images)


def dim(images, masks, gain=1.0):
    return images * gain, masks


class Dim:
    def __init__(self, gain):
        self.gain = gain

    def apply(self, images, masks):
        return dim(images, masks, self.gain)


@pytest.mark.parametrize(
    "make",
    [
        lambda gain: functools.partial(dim, gain=gain),
        lambda gain: functools.partial(dim, gain=torch.tensor(gain)),
        lambda gain: lambda images, masks: dim(images, masks, gain),
        lambda gain: Dim(gain).apply,
    ],
    ids=["partial", "tensor", "closure", "method"],
)
def test_other_arguments_give_an_augmentation_another_key(make):
    assert behaviour_key(make(0.5)) == behaviour_key(make(0.5)) != behaviour_key(make(0.6))


def test_a_changed_partial_gets_no_stale_views(train, cache, plugins, tmp_path):
    plugin = Path(tmp_path, "dimming.py")
    plugin.write_text(
        "import functools, os, adakit\n"
        "def dim(images, masks, gain): return images * gain, masks\n"
        "def make(): return functools.partial(dim, gain=float(open(__file__ + '.gain').read()))\n"
        "@adakit.hookimpl\n"
        "def adakit_augmentations(register): register('dim', make, 'Dims')\n"
    )
    counts = []
    for gain in ("0.5", "0.5", "0.2"):
        Path(f"{plugin}.gain").write_text(gain)
        train(**CACHED, plugin=plugin, augment="dim")
        counts.append(len(entries(cache)))
    assert counts[0] == counts[1] < counts[2]
