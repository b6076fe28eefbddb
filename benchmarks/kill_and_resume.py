"""Kills a run with SIGKILL at 20 random moments, resumes it each time, and compares it with an undisturbed one.

Usage: python benchmarks/kill_and_resume.py
"""

import random
import subprocess
import tempfile
import time
from pathlib import Path

from measure import ADAKIT

KILLS = 20
RUN = (
    "run --backbone timm:test_resnet --no-pretrained --image-size 32x32 --extra spectral_norm --extra noise "
    "--method adversarial --no-report --steps 100 --batch-size 8 --checkpoint-seconds 0.05"
).split()


def steps_logged(folder: Path) -> int:
    log = folder / "metrics.jsonl"
    return log.read_bytes().count(b"\n") if log.exists() else 0


def main() -> None:
    generator = random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        whole, killed = Path(name, "whole"), Path(name, "killed")
        subprocess.run([*ADAKIT, *RUN, "--out", whole], check=True, capture_output=True)
        command = [*RUN, "--out", killed]
        for moment in sorted(generator.sample(range(1, steps_logged(whole) - 20), KILLS)):
            process = subprocess.Popen([*ADAKIT, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            beyond = max(moment, steps_logged(killed) + 1)
            while steps_logged(killed) < beyond and process.poll() is None:
                time.sleep(0.002)
            time.sleep(generator.uniform(0, 0.1))
            process.kill()
            assert process.wait() == -9, "the run ended before it could be killed"
            print(f"killed after {steps_logged(killed)} of {steps_logged(whole)} steps", flush=True)
            command = ["resume", killed]
        subprocess.run([*ADAKIT, *command], check=True, capture_output=True)
        for file in ("model.safetensors", "metrics.jsonl"):
            assert (whole / file).read_bytes() == (killed / file).read_bytes(), f"{file} differs"
        print(f"After {KILLS} kills, the weights and the log are identical, bit for bit.")


if __name__ == "__main__":
    main()
