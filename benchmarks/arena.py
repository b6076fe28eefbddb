"""Does adapting stay safe when the target's class proportions change? Real runs, on features computed once.

Usage: python benchmarks/arena.py DATA --out FOLDER [--pairs tuning|report|PAIR ...] [--seeds N] [--mode MODE]

Finished cases in FOLDER are kept, so the script can be stopped and started again.
"""

import argparse
import json
import statistics
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from arena_features import SETTINGS, Domain, images_of, install
from measure import measured
from shifts import SHIFTS

import adakit
from adakit.runtime.allocator import reuse_freed_memory
from adakit.settings import given_values
from adakit.workflows.run import run_settings, start

PAIRS = {
    "tuning": ["amazon-webcam", "day-night", "mnist-usps", "usps-mnist"],
    "report": ["webcam-amazon", "night-day"],
}
REPORT_DRAW = 4  # raise it after any tuning that has seen the report pairs, so that their targets are drawn afresh
NO_SHIFT, UNKNOWN_CLASSES = CHECKS = "no shift", "unknown classes"
FEW_LABELS, LARGE_TARGET = 10, 50
RIVALS = [("anchored",), ("adversarial",), ("mcc", "neighbourhood"), ("entropy",), ("min_entropy",), ("self_training",)]
REAL_CASES = [
    ("amazon-webcam", "a third of the classes"),
    ("amazon-webcam", "one class"),
    ("day-night", "a third of the classes"),
    ("day-night", "one class"),
    ("webcam-amazon", "one class has 70%"),
    ("webcam-amazon", "25 images"),
]
MODES = {
    "default": "the default command",
    "labels": f"with {FEW_LABELS} labelled target images, scored on the rest",
    "from": "--from a source-only model, without the source",
    "rivals": "the choice among six candidates",
    "real": "the real command on the images of six cases",
}


@dataclass(frozen=True)
class Case:
    """`sets` are by flag: a domain, and indices into it."""

    pair: str
    shift: str
    seed: int
    sets: dict[str, tuple[str, np.ndarray]]


def cases(pair: str, seed: int, domains: dict[str, Domain]) -> Iterator[Case]:
    source, target = pair.split("-")
    source_labels, target_labels = domains[source].labels, domains[target].labels
    everything = np.arange(len(source_labels))

    def case(shift: str, training: np.ndarray, domain: str, shown: np.ndarray, scored: np.ndarray) -> Case:
        sets = {"source": (source, training), "target": (domain, shown), "target_test": (domain, scored)}
        return Case(pair, shift, seed, sets)

    random = np.random.default_rng(
        [zlib.crc32(pair.encode()), seed, *([REPORT_DRAW] if pair in PAIRS["report"] else [])]
    )
    for shift, draw in SHIFTS.items():
        shown = draw(target_labels, random)
        yield case(shift, everything, target, shown, shown)
    by_class = np.lexsort((random.random(len(everything)), source_labels))
    yield case(NO_SHIFT, by_class[::2], source, by_class[1::2], by_class[1::2])
    classes = random.permutation(np.unique(source_labels))
    known = classes[round(len(classes) / 3) :]
    training, scored = (np.flatnonzero(np.isin(labels, known)) for labels in (source_labels, target_labels))
    yield case(UNKNOWN_CLASSES, training, target, np.arange(len(target_labels)), scored)


def with_few_labels(case: Case) -> Case:
    domain, shown = case.sets["target"]
    scored = np.random.default_rng(case.seed).permutation(case.sets["target_test"][1])
    few, rest = scored[:FEW_LABELS], scored[FEW_LABELS:]
    changed = {"target": np.setdiff1d(shown, few), "target_test": rest, "target_labelled": few}
    return Case(case.pair, case.shift, case.seed, case.sets | {flag: (domain, own) for flag, own in changed.items()})


def run_on_features(case: Case, mode: str, domains: dict[str, Domain], scratch: Path, shared: Path) -> dict:
    def run(name: str, **settings: object) -> dict:
        values = given_values(None, {"seed": case.seed, "report": False, "out": scratch / name} | settings)
        return start(run_settings(values), [], None if "from_" in settings else shared)

    files = {flag: scratch / f"{flag}.npz" for flag in case.sets}
    for flag, (domain, indices) in case.sets.items():
        labels = {} if flag == "target" else {"y": domains[domain].labels[indices]}
        np.savez(files[flag], x=domains[domain].tokens_of(indices, labelled=bool(labels)), **labels)
    if mode != "from":
        return run("run", **SETTINGS, **files, method="rivals" if mode == "rivals" else "auto")
    run("first", **SETTINGS, source=files["source"], target=files["source"], method="idle", validator="indifferent")
    kept = {key: SETTINGS[key] for key in ("augment", "views", "workers")}
    return run("run", **kept, from_=scratch / "first", target=files["target"], target_test=files["target_test"])


def run_on_images(case: Case, data: Path, scratch: Path, cache: Path) -> dict:
    flags = []
    for flag, (domain, indices) in case.sets.items():
        images = images_of(data, domain)
        for index in indices:
            item = images.items[index]
            path = scratch / flag / ("" if flag == "target" else f"{item.index:02}") / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            item.picture(images.bit_depth).save(path, compress_level=1)
        flags += [f"--{flag.replace('_', '-')}", scratch / flag]
    measured("run", *flags, "--seed", case.seed, "--no-report", "--out", scratch / "run", cache=cache)
    return json.loads((scratch / "run" / "results.json").read_text())


def outcome(case: Case, mode: str, domains: dict[str, Domain], arguments: argparse.Namespace) -> dict:
    file = arguments.out / mode / f"{case.pair} {case.shift} {case.seed}.json"
    if not file.exists():
        with tempfile.TemporaryDirectory() as scratch:
            if mode == "real":
                results = run_on_images(case, arguments.data, Path(scratch), arguments.out / "cache")
            else:
                own = with_few_labels(case) if mode == "labels" else case
                results = run_on_features(own, mode, domains, Path(scratch), arguments.out / "shared")
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(results))
    results = json.loads(file.read_text())
    before, after = results["source_only"]["target"], results["delivered"]["target"]
    best = max(candidate["target"] for candidate in results["candidates"].values())
    images = len(case.sets["target"][1])
    print(f"{case.pair}, {case.shift}, seed {case.seed}, {images} images: {before:.1f} to {after:.1f}", flush=True)
    return {"case": case, "images": images, "gain": after - before, "regret": best - after}


def summarise(title: str, outcomes: list[dict]) -> None:
    def mean(key: str, some: list[dict]) -> str:
        by_seed = [[each[key] for each in some if each["case"].seed == seed] for seed in {e["case"].seed for e in some}]
        means = list(map(statistics.mean, by_seed))
        spread = f" ± {statistics.stdev(means):.1f}" if len(means) > 1 else ""
        return f"{statistics.mean(means):+.1f}{spread}" if means else "-"

    def worst(some: list[dict]) -> str:
        return f"{min(each['gain'] for each in some):+.1f}" if some else "-"

    shifted = [each for each in outcomes if each["case"].shift in SHIFTS]
    print(f"\n| {title} | mean gain | worst, {LARGE_TARGET} images or more | worst, fewer | distance to the best |")
    groups = {shift: [each for each in outcomes if each["case"].shift == shift] for shift in (*SHIFTS, *CHECKS)}
    for name, some in ({"all shifted targets": shifted} | groups).items():
        large = [each for each in some if each["images"] >= LARGE_TARGET]
        small = [each for each in some if each["images"] < LARGE_TARGET]
        print(f"| {name} | {mean('gain', some)} | {worst(large)} | {worst(small)} | {mean('regret', some)} |")
    by_case: dict[tuple[str, str], list[float]] = {}
    for each in outcomes:
        if each["images"] >= LARGE_TARGET:
            by_case.setdefault((each["case"].pair, each["case"].shift), []).append(each["gain"])
    lowest = min(by_case, key=lambda key: statistics.mean(by_case[key]))
    print(f"The lowest mean over the seeds is {statistics.mean(by_case[lowest]):+.1f}: {', '.join(lowest)}.\n")


class Idle(adakit.Method):
    """With the validator `indifferent`, it makes a run deliver source only."""

    def __init__(self, context: adakit.MethodContext) -> None:
        super().__init__()

    def forward(self, step: adakit.Step) -> dict:
        return {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--pairs", nargs="+", default=list(PAIRS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--mode", choices=MODES, default="default", help="; ".join(map(": ".join, MODES.items())))
    arguments = parser.parse_args()
    reuse_freed_memory()
    domains, mode = install(arguments.data, arguments.out / "features"), arguments.mode
    adakit.register("method", "rivals", {"classification": RIVALS}, candidates=True)
    adakit.register("method", "idle", Idle)
    adakit.register("validator", "indifferent", lambda evidence: 0.0)
    for group in arguments.pairs:
        pairs = PAIRS.get(group, [group])
        chosen = [case for pair in pairs for seed in range(arguments.seeds) for case in cases(pair, seed, domains)]
        if mode == "real":
            for case in chosen:
                if (case.pair, case.shift) in REAL_CASES and case.seed == 0:
                    outcome(case, "default", domains, arguments)
                    outcome(case, "real", domains, arguments)
            continue
        if mode == "labels":
            chosen = [case for case in chosen if case.shift in SHIFTS and len(case.sets["target"][1]) >= LARGE_TARGET]
        summarise(f"{group}: {MODES[mode]}", [outcome(case, mode, domains, arguments) for case in chosen])


if __name__ == "__main__":
    main()
