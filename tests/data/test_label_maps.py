import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import RESNET, class_folders, content, masked_folder, read, save, stripes
from test_class_files import COLOURS, first_row

import adakit
from adakit import InputError
from adakit.data.run_data import read_run_data
from adakit.settings import load_settings
from adakit.store.moved_data import moved_paths


def written(path, text):
    path.write_text(text)
    return path


def relabelled(streets, root, values):
    shutil.copytree(streets, root)
    for mask in (root / "masks").iterdir():
        save(mask, np.array(values, np.uint8)[np.asarray(Image.open(mask))])
    return root


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ((7, 26, 4), "from,to\n7,road\n26,car\n4,\n"),
        ((7, 26, 4), "7,road\n26,Car\n4\n33,bicycle\n"),
        ((7, 26, 4), "\ufeffsep=;\r\nMy map;;\r\nTo;Note;From\r\nroad;tarmac;7.0\r\n;;\r\ncar;;26\r\n;static;4\r\n"),
        ((7, 26, 255), "# Cityscapes\nid\tname\n7\troad\n26\tcar\n"),
        (COLOURS, 'from,to\n0 0 0,road\n"128,64,128",car\n#00008e,\n'),
    ],
)
def test_a_map_gives_a_test_set_the_sources_classes(tmp_path, streets, values, text):
    test = masked_folder(tmp_path / "test", 1, stripes(values))
    classes, label_map = written(tmp_path / "names.txt", "car\nsky\nroad\n"), written(tmp_path / "map.csv", text)
    names, _, images = read(streets, test, classes=classes, label_map={"target-test": label_map})
    assert first_row(names, images) == ["road", "car", None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,0\n1,1\n", "id 2 has no row in"),
        ("0,0\n1,1\n2,rode\n", r"line 3: Unknown class 'rode'"),
        ("0,0\n1,1\n2,2\n1,0\n", "lines 2 and 4"),
        ("road,0\ncar,1\n", "no row's 'from'"),
        ("0,0,0,road\n", "line 1: expected from,to"),
        ("", "sends nothing"),
    ],
)
def test_a_map_that_does_not_fit_is_refused(tmp_path, streets, text, message):
    with pytest.raises(InputError, match=message):
        read(streets, streets, label_map=f"target-test={written(tmp_path / 'map.csv', text)}")


@pytest.mark.parametrize(
    ("classes", "text", "expected"),
    [
        (None, "2,thing\n1,thing\n0,stuff\n", ["stuff", "thing"]),
        ("thing\nstuff\n", "0,stuff\n1,thing\n2,thing\n", ["thing", "stuff"]),
        ("stuff\ncar\nbus\n", "car,thing\nbus,thing\n", ["stuff", "thing"]),
    ],
)
def test_the_sources_map_makes_the_classes(tmp_path, streets, classes, text, expected):
    classes = classes and written(tmp_path / "names.txt", classes)
    names, images = read(streets, classes=classes, label_map={"source": written(tmp_path / "map.csv", text)})
    assert names == expected and first_row(names, images) == ["stuff", "thing"]


def test_a_map_renames_merges_and_leaves_out_class_folders(tmp_path, day):
    test = class_folders(tmp_path / "test", ["crimson", "scarlet", "green", "grey"], count=1)
    label_map = written(tmp_path / "map.csv", "from,to\ncrimson,red\nScarlet,red\ngrey,\n")
    names, _, images = read(day, test, label_map={"target_test": label_map})
    found = {item.sample.label: names[item.index] for item in images.items}
    assert found == {"crimson": "red", "scarlet": "red", "green": "green"}


def test_run_evaluate_and_check_agree_with_the_set_in_the_sources_ids(cli, tmp_path, streets, segmenter):
    other, model = relabelled(streets, tmp_path / "other", [26, 0, 7]), adakit.load(segmenter)
    label_map = written(tmp_path / "map.csv", "from,to\n26,0\n0,1\n7,2\n")
    expected = model.evaluate(streets)
    assert model.evaluate(other, label_map=label_map) == expected and "doubt" not in expected
    assert json.loads(cli("evaluate", segmenter, other, "--label-map", label_map, "--json").stdout) == expected
    assert "id 26 is none" in cli("evaluate", segmenter, other, status=2).stderr
    assert "No problems" in cli("check", streets, other, "--label-map", label_map, "--sheet", tmp_path / "s.png").stdout


def test_a_run_keeps_its_maps_and_scores_the_sources_test_set_with_the_sources(tmp_path, streets, train):
    other = relabelled(streets, tmp_path / "other", [26, 0, 7])
    label_map = written(tmp_path / "map.csv", "26,a\n0,b\n7,b\n")
    data = {"source": other, "source_test": other, "target": streets}
    results = train(**RESNET, **data, label_map={"source": label_map}, steps=2)
    config = tomllib.loads(Path(results["run"], "config.toml").read_text())
    assert config["label_map"] == [f"source={label_map}"] and adakit.load(results["run"]).classes == ["b", "a"]
    with pytest.raises(InputError, match="--oracle is not given"):
        train(label_map={"oracle": label_map})


def test_a_map_is_relative_to_its_settings_file_and_names_a_labelled_flag(tmp_path):
    config = written(tmp_path / "run.toml", '[label_map]\ntarget-test = "ids.csv"\n')
    assert load_settings(config).label_maps == {"target-test": str(tmp_path / "ids.csv")}
    for wrong in ("ids.csv", "target=ids.csv"):
        with pytest.raises(InputError, match="FLAG=FILE"):
            load_settings(label_map=wrong)


def test_evaluate_doubts_masks_that_use_the_same_ids_for_other_classes(cli, tmp_path, streets, segmenter):
    swapped = relabelled(streets, tmp_path / "swapped", [0, 2, 1])
    assert "another set's ids" in cli("evaluate", segmenter, swapped).stdout


def test_evaluate_doubts_a_list_that_numbers_the_classes_otherwise(tmp_path, day, classifier):
    turned = {"red": "green", "green": "blue", "blue": "red"}
    rows = [f"{path},{turned[path.parent.name]}\n" for path in day.rglob("*.png")]
    assert "--label-map" in adakit.load(classifier).evaluate(written(tmp_path / "list.csv", "".join(rows)))["doubt"]


def test_a_test_set_with_a_class_file_of_its_own_is_matched_by_name(tmp_path, streets):
    other = relabelled(streets, tmp_path / "other", [2, 0, 1])
    written(other / "classes.txt", "road\ncar\nsky\n")
    _, source, test = read(streets, other, classes=written(tmp_path / "names.txt", "sky\nroad\ncar\n"))
    assert content(test) == content(source)


def test_images_that_train_with_their_labels_are_not_scored(tmp_path, dusk):
    few = [shutil.copytree(dusk / "red", tmp_path / "few" / "red").parent]
    settings = load_settings(source=class_folders(tmp_path / "day"), target=dusk, target_test=dusk, target_labelled=few)
    data = read_run_data(settings, adakit.Callback())
    assert {item.sample.label for item in data.tests["target"].items} == {"green", "blue"} and not data.overlaps()


def test_a_map_is_found_again_when_it_has_moved_with_the_run(tmp_path):
    old = {"source": tmp_path / "old/day", "label_map": {"source": tmp_path / "old/map.csv"}}
    written(class_folders(tmp_path / "new/day", count=1).parent / "map.csv", "red,green\n")
    found = load_settings(**moved_paths(load_settings(**old), tmp_path / "new/run"))
    assert found.label_maps["source"] == str(tmp_path / "new/map.csv")
