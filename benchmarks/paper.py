"""The paper's study on Gardens Point and CamVid, at a size for two cores: the figures of docs/paper.md.

Usage: python benchmarks/paper.py DATA --out FOLDER [--devices N]

Every file sweeps into FOLDER/sweep, so cells that they have in common run once, and a stopped study goes on.
"""

import argparse
from pathlib import Path

import subsets

import adakit

STUDY = Path(__file__).parents[1] / "examples" / "paper"
COMMON = {"steps": 72, "validator": "source"}  # the tables give every cell's last step, so nothing needs picking


def settings_by_file(data: Path, lists: Path) -> dict[Path, dict]:
    gardens, camvid = data / "gardens_point", data / "camvid"
    places = {
        "source": gardens / "day", "target": gardens / "night", "target_test": gardens / "night",
        "backbone": "vgg16", "image_size": "48x64", "batch_size": 8,
    }  # fmt: skip
    free_space = {
        "source": camvid / "day/train", "source_test": camvid / "day/test", "target": camvid / "dusk/train/images",
        "target_test": camvid / "dusk/test", "oracle": camvid / "dusk/train", "classes": camvid / "classes.txt",
        "free_space": "road", "image_size": "96x128", "batch_size": 4, "set": {"fcn_vgg16.fc_width": 512},
    }  # fmt: skip
    halves = {"oracle": lists / "night-5.csv", "target_test": lists / "night-rest.csv"}
    larger = places | halves | {"image_size": "64x96", "steps": 300}  # the main claim, in only two cells
    special = {"table5_6_places": larger, "table5_free_space": free_space}
    return {file: COMMON | special.get(file.stem, places) for file in sorted(STUDY.glob("*.toml"))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--devices", type=int, default=1)
    arguments = parser.parse_args()
    lists, sweep = arguments.out / "subsets", arguments.out / "sweep"
    subsets.write(arguments.data, lists)
    for file, settings in settings_by_file(arguments.data, lists).items():
        adakit.sweep(file, sweep, devices=arguments.devices, **settings)
        print(file.name, (sweep / "results.md").read_text(), sep="\n\n", flush=True)


if __name__ == "__main__":
    main()
