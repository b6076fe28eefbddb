"""Every GPU test and benchmark.

Usage: python benchmarks/gpu.py DATA --python PYTHON, with PYTHON as for peers.py.

With --device cpu --steps 2 --size 48x48 --seeds 1 it only shows that the script works.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from contenders import each_adversarial_step, reversed_gradient
from measure import spread, step_seconds
from torch import nn
from torch.nn import functional as F
from torchvision.models import vgg

import adakit

HERE, BATCH, CLASSES = Path(__file__).parent, 8, 11


def plain_fcn(size: list[int], steps: int, device: str) -> float:
    """Seconds a step of FCN-8s with a patch discriminator at pool4, written plainly, on ready tensors."""
    trunk = vgg.make_layers(vgg.cfgs["D"])
    top = nn.Sequential(trunk[24:], nn.Conv2d(512, 4096, 7, padding=3), nn.ReLU(), nn.Conv2d(4096, 4096, 1), nn.ReLU())
    scores = nn.ModuleList(nn.Conv2d(channels, CLASSES, 1) for channels in (256, 512, 4096))
    judge = nn.Sequential(nn.Conv2d(512, 128, 1), nn.ReLU(), nn.Conv2d(128, 128, 3), nn.ReLU(), nn.Conv2d(128, 1, 1))
    optimiser = torch.optim.Adam(nn.ModuleList([trunk, top, scores, judge]).to(device).parameters(), 1e-5)
    images, times = torch.randn(2 * BATCH, 3, *size, device=device), []
    masks = torch.randint(CLASSES, (BATCH, *size), device=device)
    for _ in range(steps):
        pool3 = trunk[:17](images)
        pool4 = trunk[17:24](pool3)
        levels = pool3[:BATCH], pool4[:BATCH], top(pool4[:BATCH])
        maps = (score(level) for score, level in zip(scores, levels, strict=True))
        logits = sum(F.interpolate(each, pool3.shape[2:], mode="bilinear") for each in maps)
        source, target = judge(reversed_gradient(pool4)).chunk(2)
        loss = F.cross_entropy(F.interpolate(logits, size, mode="bilinear"), masks)
        (loss + F.softplus(-source).mean() + F.softplus(target).mean()).backward()
        optimiser.step()
        optimiser.zero_grad()
        loss.item()
        times.append(time.monotonic())
    return step_seconds(times, statistics.mean)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--python", required=True)
    for name, default in {"device": "cuda", "steps": 300, "size": "360x480", "seeds": 3}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    given = parser.parse_args()
    if given.device == "cuda":
        tests = [sys.executable, "-m", "pytest", HERE.parent / "tests", "-k", "gpu"]
        subprocess.run(tests, check=True, env=os.environ | {"ADAKIT_TEST_GPU": "1"})
        peers = [HERE / "peers.py", given.data, "resnet50", "--python", given.python, "--device", "cuda"]
        subprocess.run([sys.executable, *peers], check=True)
    camvid = given.data / "camvid"
    settings = {
        "source": camvid / "day/train", "target": camvid / "dusk/train/images", "target_test": camvid / "dusk/test",
        "backbone": "fcn_vgg16", "freeze": "none", "disc": "patch", "image_size": given.size, "batch_size": BATCH,
        "steps": given.steps, "device": given.device, "report": False, "classes": camvid / "classes.txt",
    }  # fmt: skip
    plain = plain_fcn(list(map(int, given.size.split("x"))), min(40, given.steps), given.device)
    for precision in ("fp32", "bf16"):
        scores, stamps = [], [[] for _ in range(given.seeds)]
        for seed, own in enumerate(stamps):
            stamp = each_adversarial_step(lambda ends=own: ends.append(time.monotonic()))
            with tempfile.TemporaryDirectory() as out:
                results = adakit.run(**settings, precision=precision, seed=seed, out=out, callbacks=[stamp])
            scores.append(results["adapted"]["target"])
        # adakit's steps do not wait for the GPU, so only their mean says how fast it works.
        ratio = plain / statistics.median(step_seconds(own, statistics.mean) for own in stamps)
        print(f"FCN-VGG16, {precision}: {ratio:.2f} times the plain loop's speed, mIoU {spread(scores)}", flush=True)


if __name__ == "__main__":
    main()
