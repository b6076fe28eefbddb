import shutil

import pytest
from samples import class_folders, content, read, save, weights

from adakit import InputError


def labelled(names, images):
    return {(item.sample.label, names[item.index]) for item in images.items}


def test_classes_match_by_name(tmp_path):
    source = class_folders(tmp_path / "source", ["100", "2", "10", "Road", "caf\u00e9"], count=1)
    test = class_folders(tmp_path / "test", ["100", "road", "cafe\u0301"], count=1)
    names, _, images = read(source, test)
    assert names == ["2", "10", "100", "caf\u00e9", "Road"]
    assert labelled(names, images) == {("100", "100"), ("road", "Road"), ("cafe\u0301", "caf\u00e9")}


def test_a_test_set_of_one_class_is_matched(tmp_path, day):
    names, _, images = read(day, class_folders(tmp_path, ["red"]))
    assert labelled(names, images) == {("red", "red")}


def test_folders_that_differ_only_in_case_are_refused(tmp_path):
    (tmp_path / "list.txt").write_text(f"{save(tmp_path / 'a.png')} Road\n{save(tmp_path / 'b.png')} road\n")
    with pytest.raises(InputError, match="'Road' and 'road' differ only in case"):
        read(tmp_path / "list.txt")


def test_a_class_that_the_source_lacks_is_named(tmp_path, day):
    with pytest.raises(InputError, match=r"source lacks\. Unknown class 'purple'"):
        read(day, class_folders(tmp_path, ["red", "purple"]))


def test_extra_levels_are_seen_through_and_one_class_is_refused(tmp_path, day, train):
    shutil.copytree(day, tmp_path / "amazon" / "images")
    assert content(read(tmp_path / "amazon")[1]) == content(read(day)[1])
    with pytest.raises(InputError, match="only one class, 'red'"):
        train(source=class_folders(tmp_path / "single", ["red"]))
    with pytest.raises(InputError, match="has no labels"):
        train(source=day / "red")


def test_train_and_test_folders_are_parts_and_domains_are_not_classes(tmp_path, day, dusk):
    for name, data in {"parts/train": day, "parts/test": dusk, "both/day": day, "both/dusk": dusk}.items():
        shutil.copytree(data, tmp_path / name)
    _, train, test, chosen = read(tmp_path / "parts", tmp_path / "parts", f"{tmp_path}/parts:train")
    assert [content(each) for each in (train, test, chosen)] == [content(read(each)[1]) for each in (day, dusk, day)]
    with pytest.raises(InputError, match="either level could be the classes"):
        read(tmp_path / "both")


def test_an_image_outside_every_class_is_named(tmp_path):
    save(class_folders(tmp_path) / "loose.png")
    with pytest.raises(InputError, match=r"loose\.png has no class"):
        read(tmp_path)


def test_classes_may_be_called_mask_and_train(tmp_path):
    assert read(class_folders(tmp_path, ["mask", "no_mask", "train"]))[0] == ["mask", "no_mask", "train"]


def test_several_paths_combine(tmp_path, train):
    whole = class_folders(tmp_path / "whole")
    for name, part in (("red", "a"), ("green", "a"), ("blue", "b")):
        shutil.copytree(whole / name, tmp_path / part / name)
    parts = [tmp_path / "b", tmp_path / "a"]
    assert weights(train(source=parts, target=parts)) == weights(train(source=whole, target=whole))


@pytest.mark.parametrize(
    ("name", "header", "line", "encoding"),
    [
        ("list.txt", "", "{path} {label}\n", "utf-8"),
        ("list.txt", "# images\r\n", "{path}\t{label} \r\n\r\n", "utf-8-sig"),
        ("list.csv", "", '"{path}",{label}\n', "utf-8"),
        ("list.csv", "path;label\r\n", "{path};{label}\r\n;\r\n", "utf-8-sig"),
        ("list.csv", "My photos\n\nLabel,Size,File\n", '{label}, 3, "{windows}"\n', "utf-8"),
        ("lists/list.tsv", "file\tclass\n", "{path}\t{label}\n", "utf-8"),
    ],
)
def test_lists_equal_folders(tmp_path, name, header, line, encoding):
    folders = class_folders(tmp_path / "my photos, 2020", ["fire engine", "tree"], count=2)
    paths = [path.relative_to(tmp_path) for path in folders.rglob("*.png")]
    lines = [line.format(path=path, windows=str(path).replace("/", "\\"), label=path.parent.name) for path in paths]
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes((header + "".join(lines)).encode(encoding))
    names, images = read(tmp_path / name)
    assert names == ["fire engine", "tree"] and content(images) == content(read(folders)[1])


@pytest.mark.parametrize("text", ["red\ngreen\nblue\n", "id,name\n0,red\n1,green\n2,blue\n"])
def test_numbers_in_a_list_follow_the_classes_file(tmp_path, day, text):
    (tmp_path / "classes.txt").write_text(text)
    (tmp_path / "list.txt").write_text(f"{day}/blue/0.png 2.0\n")
    names, _, listed = read(day, tmp_path / "list.txt", classes=tmp_path / "classes.txt")
    assert names == ["red", "green", "blue"] and listed.items[0].index == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a.png,x\ngone.png,y\n", r"gone\.png"),
        (b"a.png,x\nnot an image,y\n", "line 2"),
        (b"a.png,x,y\n", "several columns"),
        (b"path,label\na.png,x,y\n", "line 2"),
        ("a.png,\u00e9\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_lists_name_the_cause(tmp_path, text, message):
    save(tmp_path / "a.png")
    (tmp_path / "list.csv").write_bytes(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "list.csv")


def test_too_many_classes_are_refused(tmp_path, day):
    (tmp_path / "classes.txt").write_text("\n".join(f"c{number}" for number in range(30_001)))
    with pytest.raises(InputError, match="limit of 30,000"):
        read(day, classes=tmp_path / "classes.txt")
