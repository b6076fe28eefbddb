"""Thermal and other deep images keep their contrast, and further bands and pages are not misread."""

import json

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from samples import QUICK, noise, read, save

import adakit
from adakit.pictures.scaling import Scaling, band_of, range_in_use


def grey(label, number):
    """Classes differ by where the picture is bright."""
    pixels = noise([label, number], (20, 24)) // 2
    pixels[:, 8 * label :][:, :8] += 128
    return pixels


def folders(root, encode, first=0):
    for label, name in enumerate("abc"):
        for number in range(first, first + 6):
            save(root / name / f"{number}.tif", encode(grey(label, number)))
    return root


def band(low, step):
    return lambda pixels: low + step * pixels.astype(np.uint16)


def seen(path):
    return np.asarray(read(path, labelled=False)[1].items[0].picture(None))


@pytest.fixture(scope="module")
def thermal(tmp_path_factory):
    """A run between two cameras whose values lie in different narrow bands."""
    root = tmp_path_factory.mktemp("thermal")
    source, target = folders(root / "source", band(7000, 4)), folders(root / "target", band(30000, 1), first=6)
    results = adakit.run(**QUICK | {"steps": 30}, source=source, target=target, target_test=target, out=root / "run")
    assert results["delivered"]["target"] == 100
    return root


@pytest.mark.parametrize(
    "encode",
    [band(7000, 4), band(65000, 2), band(0, 16), lambda v: v.astype(np.int32) - 300, lambda v: np.float32(v / 8 + 15)],
    ids=["narrow", "top", "12 bits", "signed", "degrees"],
)
def test_a_measured_band_gives_back_the_8_bit_picture(encode):
    pictures = [grey(label, number) for label in range(3) for number in range(6)]
    deep = [encode(each) for each in pictures]
    deep[0][0, 0] = 0 if deep[0].min() > 1000 else 60000  # a dead pixel
    scaling = Scaling((band_of([range_in_use(each) for each in deep]),))
    assert all((scaling.to_bytes(each) == picture).all() for each, picture in zip(deep[1:], pictures[1:], strict=True))


@pytest.mark.parametrize("factor", [256, 257])
def test_a_dark_picture_saved_with_16_bits_stays_dark(tmp_path, factor):
    dark = noise(shape=(20, 24)) // 8
    assert (seen(save(tmp_path / "x.png", band(0, factor)(dark)))[..., 0] == dark).all()


def test_predict_and_both_exports_scale_as_the_run_did(thermal, tmp_path):
    model, paths = adakit.load(thermal / "run"), sorted(thermal.glob("*/?/*.tif"))
    arrays = np.stack([np.asarray(Image.open(path)) for path in paths])
    predictions = model.predict(paths)
    assert [each.label for each in predictions] == [path.parent.name for path in paths]
    assert model.predict(arrays) == model.predict(arrays.astype(np.int64)) == predictions
    assert model.evaluate(thermal / "target")["accuracy"] == 100
    batch = np.stack([arrays] * 3, -1)
    session = onnxruntime.InferenceSession(adakit.export(thermal / "run", tmp_path / "model.onnx"))
    program = torch.export.load(adakit.export(thermal / "run", tmp_path / "model.pt2")).module()
    for logits in (torch.from_numpy(session.run(None, {"images": batch})[0]), program(torch.from_numpy(batch))[0]):
        confidences = logits.softmax(1).amax(1).tolist()
        assert confidences == pytest.approx([each.confidence for each in predictions], abs=1e-3)


def test_values_in_other_units_are_refused(cli, thermal, tmp_path):
    assert "same units" in cli("evaluate", thermal / "run", folders(tmp_path, band(50000, 1)), status=2).stderr
    with pytest.raises(adakit.InputError, match="same units"):
        adakit.load(thermal / "run").predict(band(50000, 1)(grey(0, 0)))


def test_the_input_of_an_export_is_the_targets_type(thermal, classifier):
    for run, kind in ((thermal / "run", "uint16"), (classifier, "uint8")):
        assert json.loads((run / "model.json").read_text())["preprocessing"]["scaling"]["pixel_type"] == kind


@pytest.mark.parametrize("name", ["x.png", "x.tif", "x.ppm"])
def test_deep_colours_keep_their_contrast(tmp_path, name):
    cv2.imwrite(str(tmp_path / name), band(7000, 4)(noise())[..., ::-1])
    assert (seen(tmp_path / name) == noise()).all()
    assert read(tmp_path / name, labelled=False)[1].value_ranges() == [(7000, 8020)]


@pytest.mark.parametrize("name", ["x.tif", "x.png"])
def test_a_fourth_band_hides_nothing(tmp_path, name):
    assert (seen(save(tmp_path / name, np.dstack([noise(), noise(1, (20, 24)) // 3]))) == noise()).all()


def test_a_fourth_band_of_small_deep_values_hides_nothing(tmp_path):
    cv2.imwrite(str(tmp_path / "x.png"), band(0, 4)(np.dstack([noise()[..., ::-1], noise(1, (20, 24))])))
    assert (seen(tmp_path / "x.png") == noise()).all()


def test_a_drawing_in_the_alpha_channel_stays_visible(tmp_path):
    ink = noise(1, (20, 24)) // 2
    assert (seen(save(tmp_path / "x.png", np.dstack([0 * noise(), ink])))[..., 0] == 255 - ink).all()


@pytest.mark.parametrize("name", ["x.tif", "x.gif", "x.png", "x.webp"])
def test_several_pages_are_refused(tmp_path, name):
    save(tmp_path / name, noise(), save_all=True, append_images=[Image.fromarray(noise(1))])
    with pytest.raises(adakit.InputError, match="several pages"):
        seen(tmp_path / name)
