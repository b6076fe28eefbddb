"""What a run's results mean, in plain words."""

from collections.abc import Mapping
from typing import Any

_NOISE = 1.0


def verdict(results: Mapping[str, Any]) -> str:
    before, after = results["source_only"]["target"], results["adapted"]["target"]
    if before is None:
        text = "Whether adapting helped is unmeasured: that takes some labelled target images, as --target-test."
    else:
        change = f"{after - before:+.1f} points on the target, in one run"
        outcome = "helped" if after > before else "did harm"
        text = f"Adapting {outcome if abs(after - before) >= _NOISE else 'made no clear difference'}: {change}."
    if results["synthetic"]:
        text += " The scenes are synthetic: these scores say nothing about real images."
    return text
