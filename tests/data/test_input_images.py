import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image
from samples import QUICK_FLAGS, class_folders, content, noise, read, save, stripes

from adakit import InputError
from adakit.data import inspection


def seen(path, **settings):
    images = read(path, labelled=False, **settings)[1]
    return np.asarray(images.items[0].picture(images.bit_depth)).astype(int)


def png(width, height, data, interlaced=False):
    """An 8-bit grey PNG, which Pillow cannot write interlaced or with a false size."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(data)) + chunk(b"IEND", b"")


def test_formats_names_links_and_sizes(tmp_path):
    names = ["a.JPG", "b.jpeg", "c.PNG", "d.webp", "e.bmp", "f.TIFF", "g.ppm", "with space.png", "été.png", "道路.png"]
    for number, name in enumerate(names):
        save(tmp_path / "set" / name, noise(number, (10 + number, 30 - number, 3)))
    (tmp_path / "set" / "link.png").symlink_to(save(tmp_path / "far" / "x.png"))
    (tmp_path / "set" / "linked").symlink_to(tmp_path / "far")
    (tmp_path / "set" / "loop").symlink_to(tmp_path / "set")
    images = read(tmp_path / "set", labelled=False)[1]
    assert np.stack(list(images.pixels(range(len(images)), (8, 8)))).shape == (len(names) + 2, 8, 8, 3)


def test_colour_modes_look_as_in_a_viewer(tmp_path):
    colours = stripes([(200, 30, 30), (30, 200, 30), (90, 90, 90)])
    assert (seen(save(tmp_path / "grey.png", colours[..., 0])) == colours[..., :1]).all()
    assert (seen(save(tmp_path / "palette.png", Image.fromarray(colours).quantize(3))) == colours).all()
    assert (
        abs(seen(save(tmp_path / "cmyk.jpg", Image.fromarray(colours).convert("CMYK"), quality=100)) - colours).max()
        < 4
    )
    rgba = np.dstack([colours, stripes([255, 0, 255])])
    assert (seen(save(tmp_path / "rgba.png", rgba)) == stripes([(200, 30, 30), (255,) * 3, (90, 90, 90)])).all()
    (tmp_path / "interlaced.png").write_bytes(png(2, 2, bytes([0, 10, 0, 20, 0, 30, 40]), interlaced=True))
    assert seen(tmp_path / "interlaced.png")[..., 0].tolist() == [[10, 20], [30, 40]]


@pytest.mark.parametrize("name", ["x.png", "x.tif"])
@pytest.mark.parametrize("shape", [(20, 24), (20, 24, 3)])
def test_deep_images_equal_their_8_bit_copies(tmp_path, name, shape):
    pixels = noise(shape=shape)
    expected = seen(save(tmp_path / "8.png", pixels))
    stored = pixels[..., ::-1] if len(shape) == 3 else pixels
    cv2.imwrite(str(tmp_path / name), stored.astype(np.uint16) * 257)
    assert (seen(tmp_path / name) == expected).all()
    cv2.imwrite(str(tmp_path / name), (stored * (4095 / 255)).round().astype(np.uint16))
    assert (seen(tmp_path / name, bit_depth=12) == expected).all()
    assert (seen(tmp_path / name) == expected).all()
    with pytest.raises(InputError, match="--bit-depth"):
        seen(tmp_path / name, bit_depth=10)


@pytest.mark.parametrize("mask_is", ["upright", "as stored", "tagged"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_exif_rotation_keeps_image_and_mask_upright(tmp_path, mask_is, suffix):
    exif = Image.Exif()
    exif[274] = 6
    save(tmp_path / "images" / f"x{suffix}", np.rot90(stripes() * 100), exif=exif)
    mask = stripes() if mask_is == "upright" else np.rot90(stripes())
    save(tmp_path / "masks" / "x.png", mask, **{"exif": exif} if mask_is == "tagged" else {})
    (item,) = read(tmp_path)[1].items
    assert (np.asarray(item.picture(None))[..., 0] == stripes() * 100).all()
    assert (item.truth() == stripes()).all()


def test_clutter_is_passed_over(tmp_path, day):
    class_folders(tmp_path)
    for name in (".DS_Store", "red/._0.png", "red/Thumbs.db", "notes.txt", "annotations.json", "docs/readme.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"\0")
    save(tmp_path / "__MACOSX" / "red" / "0.png")
    save(tmp_path / ".ipynb_checkpoints" / "0.png")
    names, images = read(tmp_path)
    assert names == ["blue", "green", "red"] and content(images) == content(read(day)[1])


def test_every_damaged_file_is_named_or_skipped(cli, tmp_path):
    source, target = class_folders(tmp_path / "source"), class_folders(tmp_path / "target", seed=1)
    damaged = [save(source / "red" / "cut.jpg"), save(target / "red" / "cut.png"), source / "blue" / "empty.jpg"]
    for path in damaged:
        path.write_bytes(path.read_bytes()[:-200] if path.exists() else b"")
    command = ["run", *QUICK_FLAGS, "--source", source, "--target", target, "--out", tmp_path / "run"]
    refusal = cli(*command, status=2).stderr
    assert "--skip-unreadable" in refusal and not (tmp_path / "run").exists()
    for message in (refusal, cli("check", source, target, status=2).stderr, cli(*command, "--skip-unreadable").stderr):
        assert all(str(path) in message for path in damaged)


@pytest.mark.parametrize("side", [12_500, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "huge.png").write_bytes(png(side, side, b""))
    with pytest.raises(InputError, match=r"huge\.png: more pixels than the limit"):
        read(tmp_path)


def test_only_changed_files_are_checked_again(tmp_path, monkeypatch):
    read(class_folders(tmp_path))
    examined, original = [], inspection._examine
    monkeypatch.setattr(inspection, "_examine", lambda *given: examined.append(given[1].image) or original(*given))
    changed = tmp_path / "red" / "0.png"
    before = changed.stat()
    os.utime(save(changed), ns=(before.st_atime_ns, before.st_mtime_ns))
    read(tmp_path)
    assert examined == [str(changed)]


def test_check_reports_layout_counts_sizes_and_values(cli, day, streets, tmp_path):
    report = cli("check", day, "--sheet", tmp_path / "sheet.png").stdout
    assert "class folders: 18 images" in report and "20x24 (18)" in report and "green" in report
    assert np.asarray(Image.open(tmp_path / "sheet.png")).std() > 0
    assert "id 2" in cli("check", streets, "--sheet", tmp_path / "masks.png").stdout


def test_check_takes_a_nested_target_as_unlabelled_and_refuses_one_class(cli, day, tmp_path):
    drives = class_folders(tmp_path / "drives", ["monday", "tuesday"])
    assert "unlabelled images: 12" in cli("check", day, drives, "--sheet", tmp_path / "a.png").stdout
    single = class_folders(tmp_path / "single", ["red"])
    assert "only one class" in cli("check", single, "--sheet", tmp_path / "b.png", status=2).stderr
