"""The accuracy tables of docs/results.md.

Usage: python benchmarks/accuracy.py DATA --out FOLDER [--seeds N] [ROW...]

Finished runs in FOLDER are kept, so the script can be stopped and started again. All rows share FOLDER/cache.
"""

import argparse
import json
import shutil
import statistics
import tomllib
from pathlib import Path

import subsets
from measure import measured, spread


def pair(source: str, target: str, test: str | None = None) -> str:
    return f"--source {source} --target {target} --target-test {test or target}"


AMAZON, WEBCAM, DAY, NIGHT = (
    f"DATA/{name}" for name in ("office31/amazon", "office31/webcam", "gardens_point/day", "gardens_point/night")
)
DIGITS, GARDENS = pair("DATA/digits/mnist.npz", "DATA/digits/usps.npz") + " --backbone lenet", pair(DAY, NIGHT)
CAMVID = (
    pair("DATA/camvid/day/train", "DATA/camvid/dusk/train/images", "DATA/camvid/dusk/test")
    + " --source-test DATA/camvid/day/test --classes DATA/camvid/classes.txt --free-space road"
)
RESNET50, BOUND = "--backbone timm:resnet50.tv_in1k", "--oracle DATA/camvid/dusk/train"
SLIM_FCN = "--backbone fcn_vgg16 --set fcn_vgg16.fc_width=512"
PAIRS = {
    "amazon-webcam": pair(AMAZON, WEBCAM),
    "webcam-amazon": pair(WEBCAM, AMAZON),
    "amazon-webcam-resnet50": f"{pair(AMAZON, WEBCAM)} {RESNET50}",
    "webcam-amazon-resnet50": f"{pair(WEBCAM, AMAZON)} {RESNET50}",
    "gardens": GARDENS,
    "digits": DIGITS,
    "camvid": CAMVID,
    "kitti": pair("DATA/idda", "DATA/kitti/unlabelled", "DATA/kitti/test") + " --classes DATA/camvid/classes.txt",
    "camvid-resnet18": f"{CAMVID} {BOUND} --backbone timm:resnet18.a1_in1k --image-size 192x256 --steps 200",
    "camvid-fcn": f"{CAMVID} {BOUND} {SLIM_FCN} --image-size 96x128 --steps 80",
}
STEERING = {
    f"{source}-{target}": pair(
        f"DATA/steering/{source}/train/angles.csv",
        f"DATA/steering/{target}/train/images",
        f"DATA/steering/{target}/test/angles.csv",
    )
    + f" --source-test DATA/steering/{source}/test/angles.csv"
    for source, target in (("lake", "jungle"), ("jungle", "lake"))
}
FEW = {
    labels: pair(DAY, NIGHT, "SUBSETS/night-rest.csv") + f" --target-labelled SUBSETS/night-{labels}.csv"
    for labels in (1, 5)
}
ROWS = {
    **PAIRS,
    **STEERING,
    "camvid-adversarial": f"{CAMVID} --loss confusion",
    "kitti-adversarial": f"{PAIRS['kitti']} --loss confusion",
    "unrelated": f"--source {AMAZON} --target {NIGHT}",
    "labels-0": pair(DAY, NIGHT, "SUBSETS/night-rest.csv"),
    **{f"labels-{labels}": flags for labels, flags in FEW.items()},
}


def in_places(flags: str, places: dict[str, Path]) -> list[str]:
    """The flags as a list, with each path's first part replaced by its place."""
    parts = ((flag, *flag.partition("/")) for flag in flags.split())
    return [str(places[top] / rest) if top in places else flag for flag, top, _, rest in parts]


def finished(folder: Path, flags: list[str], cache: Path) -> dict:
    if not (folder / "results.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        measured("run", *flags, "--no-report", "--out", folder, cache=cache)
    return json.loads((folder / "results.json").read_text())


def plain_baseline(folder: Path, flags: list[str], cache: Path) -> dict:
    """Source only with geometric augmentation alone. The warm-up takes all steps but one, so no method is trained."""
    steps = tomllib.loads((folder / "config.toml").read_text())["steps"]
    flags = [*flags, "--augment", "plain", "--method", "min_entropy", "--warmup-steps", str(steps - 1)]
    return finished(folder.with_name(f"{folder.name}-plain"), flags, cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--plain-seeds", type=int, default=3, help="for plain source only")
    arguments = parser.parse_intermixed_args()
    cache, places = arguments.out / "cache", {"DATA": arguments.data, "SUBSETS": arguments.out / "subsets"}
    subsets.write(arguments.data, places["SUBSETS"])
    print("| row | plain source only | source only | adapted | delivered | best | bound | picks |")
    for row in arguments.rows:
        runs, plain = [], []
        for seed in range(arguments.seeds):
            folder, flags = arguments.out / row / str(seed), [*in_places(ROWS[row], places), "--seed", str(seed)]
            runs.append(finished(folder, flags, cache))
            if row in PAIRS and seed < arguments.plain_seeds:
                plain.append(plain_baseline(folder, flags, cache))
        domain = "source" if row == "unrelated" else "target"
        columns = [
            [run["source_only"][domain] for run in plain],
            *([run[name][domain] for run in runs] for name in ("source_only", "adapted", "delivered")),
            [max(each[domain] for each in run["candidates"].values()) for run in runs],
            [run["oracle"][domain] for run in runs if run["oracle"]],
        ]
        picks = ", ".join(run["delivered"]["candidate"] for run in runs)
        print(f"| {row} | {' | '.join(map(spread, columns))} | {picks} |", flush=True)
        if row in STEERING:
            print(f"| {row}, on the source | | {spread([run['source_only']['source'] for run in runs])} |")
        if "camvid" in row:
            roads = [run["details"][run["delivered"]["candidate"]]["target"]["per_class_iou"]["road"] for run in runs]
            print(f"| {row}, road | | | | {spread(roads)} |")
        worst = min(run["delivered"][domain] - run["source_only"][domain] for run in runs)
        regret = statistics.mean(columns[4]) - statistics.mean(columns[3])
        print(f"  (against source only: {worst:+.1f} at worst; {regret:.1f} below the best)", flush=True)


if __name__ == "__main__":
    main()
