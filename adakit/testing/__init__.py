"""Contract checks for plugins: `adakit.testing.check("loss", "hinge")` in a test."""

from typing import Any

from adakit.errors import unknown
from adakit.plugin.registry import HOOKS, registry
from adakit.runtime.randomness import private_generators, reseed
from adakit.testing import parts, runs, tasks
from adakit.testing.runs import ContractError

__all__ = ["ContractError", "check"]

_CHECKS = {
    "task": [tasks.keeps_the_contract, runs.trains_and_resumes],
    "backbone": [parts.backbone, runs.trains_and_resumes],
    "split_points": [parts.split_points],
    "loss": [parts.loss, runs.trains_and_resumes],
    "discriminator": [parts.discriminator, runs.trains_and_resumes],
    "extra": [parts.extra, runs.trains_and_resumes],
    "method": [parts.method, runs.trains_and_resumes],
    "dataset": [parts.dataset],
    "augmentation": [parts.augmentation, runs.trains_and_resumes],
    "validator": [parts.validator],
    "callback": [runs.trains_and_resumes],
    "engine": [parts.engine],
}


def check(kind: str, name: str, **options: Any) -> None:
    """Raises `ContractError`, which says what to change, if the plugin with these options breaks its contract.

    Split points are named by their backbone. A backbone family needs a variant, as in "timm:resnet18".
    """
    if kind not in HOOKS:
        raise unknown("kind of plugin", kind, HOOKS)
    if kind != "split_points":
        registry().find(kind, name)
    subject = runs.Subject(kind, name, {f"{name.partition(':')[0]}.{key}": value for key, value in options.items()})
    with private_generators():
        for one_check in _CHECKS[kind]:
            reseed("check")
            one_check(subject)
