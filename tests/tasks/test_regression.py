"""Numbers as labels, from reading them to an exported model."""

import csv

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from samples import QUICK, RESNET, At, ctrl_c, noise, read, save, steering, task_of, weights
from sklearn.metrics import r2_score

import adakit
from adakit import InputError
from adakit.plugin.registry import registry


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return steering(tmp_path_factory.mktemp("lake"), count=150)


@pytest.fixture(scope="module")
def jungle(tmp_path_factory):
    return steering(tmp_path_factory.mktemp("jungle"), seed=1, gain=0.8)


@pytest.fixture(scope="module")
def results(tmp_path_factory, lake, jungle):
    settings = QUICK | {"steps": 150, "batch_size": 16, "method": "auto", "augment": "appearance", "report": True}
    out = tmp_path_factory.mktemp("regressor")
    return adakit.run(**settings, source=lake, target=jungle.parent / "images", target_test=jungle, out=out)


def table_of(path):
    with open(path, newline="") as stream:
        titles, *rows = csv.reader(stream)
    return titles, {row[0].rpartition("/")[2]: list(map(float, row[1:])) for row in rows}


def numbers(tmp_path, text, name="labels.csv", **settings):
    """The column names and the labels as they are read, in the file's own units."""
    for image in "abc":
        save(tmp_path / f"{image}.png")
    (tmp_path / name).write_bytes(text.encode())
    names, images = read(tmp_path / name, **settings)
    return names, [list(item.sample.annotation.values()) for item in images.items]


def test_a_run_learns_and_keeps_source_only_without_evidence(results):
    assert (results["task"], results["metric"]) == ("regression", "r2") and results["delivered"]["target"] > 50
    assert results["delivered"]["candidate"] == "source_only" and "--target-labelled" in results["verdict"]
    page = adakit.report(results["run"]).read_text()
    assert "before: angle" in page and "R² of each output" in page and "class proportions" not in page


def test_predictions_are_in_the_sources_columns_and_units_and_give_the_score(cli, results, jungle, tmp_path):
    cli("predict", results["run"], jungle.parent / "images", "--out", tmp_path)
    (titles, predicted), (wanted, truth) = table_of(tmp_path / "predictions.csv"), table_of(jungle)
    score = 100 * r2_score(list(truth.values()), [predicted[name] for name in truth])
    assert titles == wanted and score == pytest.approx(results["delivered"]["target"], abs=0.05)
    assert f"{score:.1f}" in cli("evaluate", results["run"], jungle).stdout


def test_the_exported_file_gives_the_same_numbers(results, jungle, tmp_path):
    session = onnxruntime.InferenceSession(adakit.export(results["run"], tmp_path / "model.onnx"))
    image = jungle.parent / "images/0.png"
    (values,) = session.run(["values"], {"images": np.asarray(Image.open(image))[None]})
    assert values[0] == pytest.approx(list(adakit.load(results["run"]).predict(image)[0].values.values()), abs=0.1)


def test_a_few_labels_earn_a_candidate_its_place_also_without_the_source(results, tmp_path):
    few, rest = (steering(tmp_path / f"{seed}", count=40, seed=seed, gain=0.3) for seed in (2, 3))
    settings = {"from_": results["run"], "target": rest, "target_test": rest, "steps": 80, "report": False}
    with pytest.raises(InputError, match="needs --source"):
        adakit.run(**settings, out=tmp_path / "refused")
    continued = adakit.run(**settings, target_labelled=few, augment="none", out=tmp_path / "continued")
    assert continued["delivered"]["target"] > continued["source_only"]["target"] + 10


def test_a_timm_regressor_behind_a_cached_trunk_resumes_and_exports(train, lake, jungle, tmp_path):
    settings = RESNET | {"source": lake, "target": jungle, "freeze": "trunk", "views": 2, "image_size": "96x160"}
    with pytest.raises(KeyboardInterrupt):
        train(**settings, out=tmp_path / "stopped", callbacks=[At("adversarial", 3, ctrl_c)])
    assert weights(adakit.resume(tmp_path / "stopped")) == weights(train(**settings))
    assert adakit.export(tmp_path / "stopped", tmp_path / "model.onnx").exists()


@pytest.mark.parametrize("name", ["plain", "appearance", "invariant"])
def test_no_augmentation_moves_the_image_of_a_number(name):
    task, images = task_of("regression"), torch.zeros(16, 3, 20, 24)
    images[..., 5] = 1
    factory, safe = registry().find("augmentation", name).load(), task.augmentation_options(None)
    for augmentation in (factory(**safe), factory(crop=0.5, flip=True)):
        changed, _ = task.augment(augmentation, images, None)
        profiles = changed.mean((1, 2))
        assert ((profiles - profiles.median(1, keepdim=True).values).abs().argmax(1) - 5).abs().max() <= 1
    assert name == "plain" or not torch.allclose(task.augment(factory(**safe), images, None)[0], images, atol=0.01)


@pytest.mark.parametrize(
    "text",
    [
        "path,angle\na.png,-0.5\nb.png,0\nc.png,1.25\n",
        "\ufeffpath;angle\r\na.png;-0,5\r\nb.png;0\r\n\r\nc.png;1,25\r\n",
        ",path,angle\n0,a.png,-5E-01\n1,b.png,0.0\n2,c.png,+1.25\n",
        'timestamp\tangle\tpath\n17.1\t\u22120.5\t"a.png"\n17.2\t0\tb.png\n17.3\t1.25\tc.png\n',
    ],
    ids=["clean", "a German spreadsheet", "pandas", "a log"],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert numbers(tmp_path, text) == (["angle"], [[-0.5], [0], [1.25]])


def test_columns_can_be_chosen_and_lists_and_arrays_are_read(tmp_path):
    text = "path,angle,brake,speed\na.png,0.5,0,3\nb.png,1,0,4\n"
    with pytest.raises(InputError, match=r"same 'brake'.*lists\.columns"):
        numbers(tmp_path, text)
    assert numbers(tmp_path, text, set="lists.columns=speed,angle") == (["speed", "angle"], [[3, 0.5], [4, 1]])
    assert numbers(tmp_path, "a.png 0.5\nb.png 2\n", "list.txt") == (["value"], [[0.5], [2]])
    np.savez(tmp_path / "set.npz", x=noise(shape=(3, 8, 8)), y=[[0.5, 1], [1, 2], [2, 4]])
    assert read(tmp_path / "set.npz")[0] == ["value1", "value2"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.png,0.5\nb.png,\nc.png,1", "line 3: expected a number"),
        ("a.png,0.5\nb.png,NaN\nc.png,1", "line 3: expected a number"),
        ("a.png,0.5\nb.png,1e300\nc.png,1", "line 3: expected a number"),
        ("a.png,0,5\nb.png,1,5", "line 2: more cells"),
        ('a.png,"1,200"\nb.png,950', "thousands or decimals"),
        ('a.png,"1,200.5"\nb.png,"2,100.5"', "line 2: expected a number"),
        ("a.png,0.5\na.png,1", "another label on line 2"),
    ],
)
def test_a_bad_number_is_named(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        numbers(tmp_path, f"path,angle\n{rows}\n")


def test_a_test_set_is_matched_by_title(lake, tmp_path):
    image = lake.parent / "images/0.png"
    (tmp_path / "swapped.csv").write_text(f"Width,Angle,path\n1004,2.5,{image}\n")
    (tmp_path / "plain.csv").write_text(f"path,angle,width\n{image},2.5,1004\n")
    _, _, swapped, plain = read(lake, tmp_path / "swapped.csv", tmp_path / "plain.csv")
    assert swapped.items[0].label == plain.items[0].label
    (tmp_path / "other.csv").write_text(f"path,angle,speed\n{image},2.5,1004\n")
    with pytest.raises(InputError, match="has the columns angle, speed"):
        read(lake, tmp_path / "other.csv")


def test_what_needs_classes_says_so_before_training(train, lake):
    for settings in ({"method": "mcc"}, {"validator": "variety"}):
        with pytest.raises(InputError, match="does not fit regression"):
            train(source=lake, **settings)
