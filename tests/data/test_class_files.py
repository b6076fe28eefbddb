"""Class files, and what the values of masks are taken for."""

import cv2
import numpy as np
import pytest
from samples import class_folders, masked_folder, read, save, stripes

from adakit import InputError, read_classes

NAMES = ["other", "road", "car"]
COLOURS = [(0, 0, 0), (128, 64, 128), (0, 0, 142)]


def with_classes(tmp_path, text, values=(0, 1, 2), name="classes.txt", **settings):
    (tmp_path / name).write_text(text)
    return read(masked_folder(tmp_path / "data", 1, stripes(values)), classes=tmp_path / name, **settings)


def first_row(names, images):
    """The class names along the first mask's top row, without repeats."""
    return [names[index] if index >= 0 else None for index in dict.fromkeys(images.items[0].truth()[0].tolist())]


@pytest.mark.parametrize(
    "text",
    [
        "name\nother\nroad\ncar\n",
        "# street classes\nother\nroad\ncar\n",
        "Street classes\n\nother\nroad\ncar\n",
        "Classes\n=======\nother\nroad  # drivable\ncar\n",
        "names:\n- other\n- road\n- car\n",
        '\ufeffClass Name;\r\n"other";\r\nroad;\r\n;\r\ncar;\r\n',
        "other, road, car",
        "['other',\n 'road',\n 'car']",
        "class,meaning\nother,the rest\nroad,tarmac\ncar,any vehicle\n",
        ",name\n0,other\n1,road\n2,car\n",
        "Streets 2024\n0: other\n1: road\n2: car\n",
    ],
)
def test_headers_titles_and_comments_move_no_name(tmp_path, text):
    names, images = with_classes(tmp_path, text)
    assert names == first_row(names, images) == NAMES


def test_labelmes_labels_count_from_minus_one(tmp_path):
    names, images = with_classes(tmp_path, "__ignore__\n_background_\nroad\ncar\n", (0, 1, 2, 255))
    assert first_row(names, images) == ["background", "road", "car", None]


@pytest.mark.parametrize("title", ["streets", "Strassen Version 2\nvon Anna", "streets\nv2"])
def test_a_line_that_may_be_a_title_or_a_class_is_refused(tmp_path, title):
    with pytest.raises(InputError, match=r"classes\.txt.*may be a title or a class"):
        with_classes(tmp_path, f"{title}\nother\nroad\ncar\n")


def test_a_header_settles_that_the_source_lacks_the_last_class(tmp_path):
    assert with_classes(tmp_path, "name\nother\nroad\ncar\nbus\n")[0] == [*NAMES, "bus"]


def test_a_first_class_may_be_called_label(tmp_path):
    assert with_classes(tmp_path, "label\nbottle\ncap\n")[0] == ["label", "bottle", "cap"]


def test_a_title_moves_no_number_of_a_list(tmp_path):
    lines = [f"{save(tmp_path / f'{number}.png')} {number}\n" for number in range(3)]
    (tmp_path / "list.txt").write_text("".join(lines))
    (tmp_path / "classes.txt").write_text("animals\nant\nbee\ncat\n")
    with pytest.raises(InputError, match="may be a title"):
        read(tmp_path / "list.txt", classes=tmp_path / "classes.txt")
    (tmp_path / "classes.txt").write_text("id,name\n2,ant\n0,bee\n1,cat\n")
    names, images = read(tmp_path / "list.txt", classes=tmp_path / "classes.txt")
    assert [names[item.index] for item in images.items] == ["bee", "cat", "ant"]


def test_a_title_does_not_become_a_class_of_folders(tmp_path):
    (tmp_path / "classes.txt").write_text("colours\nred\ngreen\nblue\n")
    with pytest.raises(InputError, match="may be a title"):
        read(class_folders(tmp_path / "data", count=1), classes=tmp_path / "classes.txt")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.csv", "id,name\n0,other\n7,road\n26,car\n"),
        ("classes.csv", "My classes;2024\nName;ID\ncar;26.0\nother;0\nroad;7\nvoid;255\n"),
        ("classes.csv", "Pixel Value, Class\n0, other\n7, road\n26, car\n"),
        ("classes.csv", "0,other,0,0,0\n7,road,128,64,128\n26,car,0,0,142\n"),
        ("classes.txt", "other = 0\nroad = 7\ncar = 26\n"),
        ("classes.json", '{"0": "other", "7": "road", "26": "car"}'),
        ("classes.yaml", "names:\n  0: other\n  7: road\n  26: car\n"),
    ],
)
def test_a_table_gives_each_name_its_id(tmp_path, name, text):
    names, images = with_classes(tmp_path, text, (0, 7, 26), name)
    assert names == first_row(names, images) == NAMES


@pytest.mark.parametrize(
    "text",
    [
        "# label:color_rgb:parts:actions\nother:0,0,0::\nroad:128,64,128::\ncar:0,0,142::\n",
        "other,#000000\nroad,#804080\ncar,#00008E\n",
        'name,colour\nother,"(0, 0, 0)"\nroad,"(128, 64, 128)"\ncar,"(0, 0, 142)"\n',
    ],
)
def test_colours_are_read_as_people_write_them(tmp_path, text):
    names, images = with_classes(tmp_path, text, COLOURS)
    assert names == first_row(names, images) == NAMES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,other\n2,road\n3,car\n", "id 0 is none"),
        ("id,trainId,name\n0,0,other\n7,1,road\n26,2,car\n", "id and trainid could each be the id"),
        ("id,name\n0,other\n1,road\n1,car\n", "same id"),
        ("id,name\n0,other\nroad\n2,car\n", "line 3"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        with_classes(tmp_path, text)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0, 128, 255), ["0", "128", "255"]),
        ((0, 85, 170, 255), ["0", "85", "170", "255"]),
        ((0, 1, 255, 300), ["0", "1", "255", "300"]),
        ((0, 1, 3, 255), ["0", "1", "3", None]),
        ((0, 1, 65535), ["0", "1", None]),
    ],
)
def test_255_is_left_out_only_beside_small_ids(tmp_path, values, expected):
    assert first_row(*read(masked_folder(tmp_path, 1, stripes(values, np.uint16)))) == expected


def test_the_user_decides_where_255_could_be_either(tmp_path):
    data = masked_folder(tmp_path, 1, stripes([0, 38, 75, 255]))
    with pytest.raises(InputError, match=r"--ignore-index 255 .* --ignore-index -1"):
        read(data)
    assert first_row(*read(data, ignore_index=255))[-1] is None and first_row(*read(data, ignore_index=-1))[-1] == "255"


@pytest.mark.parametrize("fault", ["a stray pixel", "masks of 0 and 1 among them"])
@pytest.mark.parametrize("named", [False, True])
def test_the_foreground_of_binary_masks_is_never_left_out(tmp_path, fault, named):
    odd = stripes([0, 255]) if fault == "a stray pixel" else stripes([0, 1])
    odd[0, 0] = 1
    save(masked_folder(tmp_path / "data", 2, stripes([0, 255])) / "masks" / "1.png", odd)
    (tmp_path / "classes.txt").write_text("other\nroad\n")
    with pytest.raises(InputError, match="foreground of binary masks"):
        read(tmp_path / "data", classes=tmp_path / "classes.txt" if named else None)


@pytest.mark.parametrize("form", ["SYNTHIA", "CARLA", "16-bit grey as RGB"])
def test_ids_in_one_channel(tmp_path, form):
    ids = stripes(dtype=np.uint8 if form == "CARLA" else np.uint16)
    green, blue = {"SYNTHIA": (700, 0), "CARLA": (0, 0)}.get(form, (1, 1))
    cv2.imwrite(str(masked_folder(tmp_path, 1) / "masks" / "0.png"), np.dstack([ids * blue, ids * green, ids]))
    assert first_row(*read(tmp_path)) == ["0", "1", "2"]


def test_check_names_each_colour_that_has_no_table(cli, tmp_path):
    result = cli("check", masked_folder(tmp_path, 2, stripes(COLOURS)), "--sheet", tmp_path / "s.png", status=2)
    assert all(f"colour {colour} needs a name,r,g,b table" in result.stderr for colour in COLOURS)


def test_depth_maps_are_not_taken_for_hundreds_of_classes(tmp_path):
    with pytest.raises(InputError, match="depth maps"):
        read(masked_folder(tmp_path, 1, np.arange(1000, 1480, dtype=np.uint16).reshape(20, 24)))


@pytest.mark.parametrize("merged", [False, True])
def test_check_lists_every_id(cli, tmp_path, merged):
    data = masked_folder(tmp_path / "data", 1, np.arange(480, dtype=np.uint8).reshape(20, 24) % 60)
    (tmp_path / "classes.txt").write_text("a\nb\n")
    (tmp_path / "map.csv").write_text("0,a\n" + "".join(f"{number},b\n" for number in range(1, 60)))
    flags = ["--label-map", tmp_path / "map.csv"] if merged else ["--classes", tmp_path / "classes.txt"]
    shown = cli("check", data, *flags, "--sheet", tmp_path / "s.png", status=0 if merged else 2).stdout
    assert set(map(str, range(60))) <= set(shown.replace(",", " ").split())


@pytest.mark.parametrize(
    ("text", "names"), [("- road,0\n- car,1\n", ("road", "car")), ("- road,0\ncar,1\n", ("- road", "car"))]
)
def test_bullets_go_only_if_every_name_has_one(tmp_path, text, names):
    (tmp_path / "classes.txt").write_text(text)
    assert read_classes(str(tmp_path / "classes.txt")).names == names
