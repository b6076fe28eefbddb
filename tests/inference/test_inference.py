import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import noise, save

import adakit
from adakit.pictures.decoding import as_viewed, open_file
from adakit.pictures.tiles import tiles

WITHOUT_ADAKIT = """
import json, sys
sys.modules["adakit"] = sys.modules["torch"] = None
import numpy, onnxruntime
from PIL import Image
session = onnxruntime.InferenceSession(sys.argv[1])
labels = session.run(["labels"], {"images": numpy.stack([Image.open(path) for path in sys.argv[2:]])})[0]
print(json.dumps([labels.tolist(), json.loads(session.get_modelmeta().custom_metadata_map["classes"])]))
"""


@given(*[st.integers(1, 40)] * 4)
def test_tiles_decide_every_pixel_once(height, width, tile_height, tile_width):
    pixels = noise(0, (height, width))
    rebuilt, times = np.zeros_like(pixels), np.zeros_like(pixels)
    for piece, inner, window in tiles(Image.fromarray(pixels), (tile_height, tile_width)):
        rebuilt[window], times[window] = np.asarray(piece)[inner], times[window] + 1
    assert (times == 1).all() and (rebuilt == pixels).all()


def test_tiling_segments_a_mosaic_that_resizing_would_blur(cli, segmenter, streets, tmp_path):
    for folder, repeats in (("images", (4, 6, 1)), ("masks", (4, 6))):
        save(tmp_path / "large" / folder / "a.png", np.tile(Image.open(streets / folder / "0.png"), repeats))
    whole, tiled = (
        json.loads(cli("evaluate", segmenter, tmp_path / "large", "--json", *flags).stdout)
        for flags in ([], ["--tile", "20x24"])
    )
    assert tiled["miou"] > whole["miou"] + 20
    cli("predict", segmenter, tmp_path / "large" / "images", "--tile", "20x24", "--out", tmp_path / "out")
    right = np.asarray(Image.open(tmp_path / "out" / "a.png")) == Image.open(tmp_path / "large" / "masks" / "a.png")
    assert 100 * right.mean() == pytest.approx(tiled["pixel_accuracy"])


def test_only_a_far_larger_jpeg_is_decoded_small(tmp_path):
    path = str(save(tmp_path / "a.jpg", noise(0, (400, 600, 3))))
    assert [as_viewed(open_file(path), None, (side, side)).size for side in (50, 150)] == [(150, 100), (600, 400)]


def test_onnx_runtime_alone_agrees_with_predict(cli, classifier, segmenter, dusk, streets, tmp_path):
    for run, images in ((classifier, dusk), (segmenter, streets / "images")):
        file, paths, model = tmp_path / f"{run.name}.onnx", sorted(images.rglob("*.png")), adakit.load(run)
        cli("export", run, "--out", file)
        labels, names = json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_ADAKIT, file, *paths]))
        expected = [each.mask if each.label is None else names.index(each.label) for each in model.predict(paths)]
        assert (np.array(labels) == expected).mean() >= 0.999 and b"site-packages" not in file.read_bytes()
    assert "--overwrite" in cli("export", run, "--out", file, status=2).stderr
    assert ".onnx" in cli("export", run, "--out", tmp_path / "model.bin", status=2).stderr


def test_a_torch_export_program_takes_any_batch_and_size(classifier, tmp_path):
    facts = {"classes": ""}
    program = torch.export.load(adakit.export(classifier, tmp_path / "model.pt2"), extra_files=facts).module()
    green = torch.tensor([50, 210, 50], dtype=torch.uint8).expand(5, 41, 33, 3).contiguous()
    assert [json.loads(facts["classes"])[index] for index in program(green)[1]] == ["green"] * 5


def test_an_export_that_differs_is_not_written(classifier, tmp_path, monkeypatch):
    live = adakit.Model.logits
    monkeypatch.setattr(adakit.Model, "logits", lambda *given: live(*given) + 1)
    with pytest.raises(adakit.RunError, match="differs"):
        adakit.export(classifier, tmp_path / "model.pt2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_file_for_one_camera_resizes_its_frame_itself(cli, segmenter, streets, tmp_path, precision):
    file = tmp_path / "model.onnx"
    done = cli("export", segmenter, "--out", file, "--size", "60x90", "--precision", precision)
    assert "% on 6 real images" in done.stderr
    session, graph = onnxruntime.InferenceSession(file), onnx.load(file).graph
    frame = np.asarray(open_file(str(streets / "images/1.png")).resize((90, 60)))
    assert (
        session.run(["labels"], {"images": frame[None]})[0] == adakit.load(segmenter).predict(frame)[0].mask
    ).mean() > 0.99
    assert session.get_inputs()[0].shape == [1, 60, 90, 3] and adakit.bench(file)["median_ms"] > 0
    assert not any(each.name == "antialias" and each.i for node in graph.node for each in node.attribute)
    assert (onnx.TensorProto.FLOAT16 in {each.data_type for each in graph.initializer}) == (precision == "fp16")


def test_a_file_that_half_precision_spoils_is_not_written(classifier, tmp_path):
    run = shutil.copytree(classifier, tmp_path / "run")
    weights = safetensors.torch.load((run / "model.safetensors").read_bytes())
    safetensors.torch.save_file(weights | {"conv1.weight": 1e7 * weights["conv1.weight"]}, run / "model.safetensors")
    with pytest.raises(adakit.RunError, match="under 95%"):
        adakit.export(run, tmp_path / "model.pt2", precision="fp16", size="20x24")
    assert not (tmp_path / "model.pt2").exists()
