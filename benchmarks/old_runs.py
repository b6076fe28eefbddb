"""Runs that a released version saved, for every built-in backbone: do they open, report, export, continue and resume?

Usage: python benchmarks/old_runs.py --old PYTHON --out FOLDER

Start this outside a clone of adakit.
"""

import argparse
import json
import subprocess
from pathlib import Path

import adakit

SMALL = {"steps": 6, "batch_size": 4, "pretrained": False, "image_size": "64x64", "views": 1}
DEFAULT = "timm:vit_small_patch14_dinov2.lvd142m"
RUNS = {
    "lenet": {"backbone": "lenet", "steps": 150},
    "alexnet": {"backbone": "alexnet"},
    "vgg16": {"backbone": "vgg16", "image_size": "32x32"},
    "fcn_vgg16": {"backbone": "fcn_vgg16", "image_size": "32x32", "set": "fcn_vgg16.fc_width=32"},
    "timm-classifier": {"backbone": DEFAULT, "pretrained": True, "image_size": "28x42", "steps": 60},
    "timm-segmenter": {"backbone": DEFAULT, "pretrained": True, "image_size": "28x42", "task": "segmentation"},
}
TARGET = "scenes:evening"
SAVE = """
import json, signal, sys, adakit

class Stop(adakit.Callback):
    def on_step(self, phase, step, values):
        if (phase, step) == ("adversarial", 100):
            signal.raise_signal(signal.SIGINT)

out, runs = sys.argv[1], json.loads(sys.argv[2])
for name, settings in runs.items():
    adakit.run(**settings, method="adversarial", disc="mlp", validator="source", out=f"{out}/{name}")
try:
    adakit.run(**runs["lenet"], method="adversarial", out=f"{out}/stopped", callbacks=[Stop()])
except KeyboardInterrupt:
    pass
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old", required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    settings = {name: SMALL | own for name, own in RUNS.items()}
    subprocess.run([arguments.old, "-c", SAVE, arguments.out, json.dumps(settings)], check=True)
    for name in RUNS:
        run = arguments.out / name
        saved = json.loads((run / "results.json").read_text())
        score = adakit.load(run, engine="torch").evaluate(TARGET)[saved["metric"]]
        adakit.report(run)
        adakit.export(run, run.with_suffix(".onnx"))
        continued = adakit.run(from_=run, target=TARGET, steps=3, batch_size=4, report=False, out=f"{run}-continued")
        print(
            f"{name}: saved {saved['delivered']['target']:.3f}, now {score:.3f}. {continued['verdict'][:40]}",
            flush=True,
        )
    assert not (arguments.out / "stopped" / "results.json").exists()
    print("Resumed:", adakit.resume(arguments.out / "stopped")["verdict"])


if __name__ == "__main__":
    main()
