"""The shape of the core, beyond the layers that import-linter holds."""

import re
from collections import Counter
from pathlib import Path

from adakit.plugin.registry import registry

CORE = Path(__file__).parents[1] / "adakit"
LINES = {file: file.read_text().splitlines() for pattern in ("*.py", "*.jinja") for file in CORE.rglob(pattern)}


def test_the_core_hardly_names_a_task():
    names = re.compile("|".join(task.name for task in registry().of_kind("task") if task.provider == "adakit"), re.I)
    assert len([line for lines in LINES.values() for line in lines if names.search(line)]) <= 5


def test_no_stage_holds_much_of_the_code():
    sizes = Counter()
    for file, lines in LINES.items():
        sizes[file.relative_to(CORE).parts[0]] += len(lines)
    assert {stage for stage, size in sizes.items() if size > 0.15 * sizes.total()} == set()
