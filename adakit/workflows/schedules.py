"""How long a run trains, and in what precision, where the user has left that open."""

import dataclasses
import math

from adakit.errors import InputError
from adakit.model.backbone import Recipe
from adakit.model.network import Network
from adakit.runtime import ranks
from adakit.runtime.devices import can_compile, uses_bf16, uses_fast_convolutions
from adakit.settings import Settings
from adakit.training.schedule import Schedule

_LONGEST_RECIPE = 20  # times the recipe's steps, however large the source
_WARM_UP_TENTHS = 3  # long enough for the head to learn the task, which the methods build on
_STEPS_THAT_REPAY_COMPILING = 20_000


def with_schedule(settings: Settings, recipe: Recipe, images: int) -> Settings:
    parts = settings.accumulate * ranks.world()
    batch_size = settings.batch_size or math.ceil(recipe.batch_size / parts) * parts
    if batch_size % parts:
        raise InputError(f"--batch-size ({batch_size}) must be a multiple of the devices times --accumulate ({parts}).")
    covering_the_epochs = recipe.epochs * images // batch_size
    steps = settings.steps or min(_LONGEST_RECIPE * recipe.steps, max(recipe.steps, covering_the_epochs))
    warmup_steps = steps * _WARM_UP_TENTHS // 10 if settings.warmup_steps is None else settings.warmup_steps
    if warmup_steps >= steps:
        raise InputError(f"--warmup-steps ({warmup_steps}) must be less than --steps ({steps}), which includes them.")
    if steps - warmup_steps < len(settings.via) + settings.stages:
        raise InputError("--steps leaves fewer steps after the warm-up than there are domains to pass through.")
    lr = recipe.lr if settings.lr is None else settings.lr
    return dataclasses.replace(settings, steps=steps, warmup_steps=warmup_steps, batch_size=batch_size, lr=lr)


def schedule_of(settings: Settings) -> Schedule:
    return Schedule(**{field.name: getattr(settings, field.name) for field in dataclasses.fields(Schedule)})


def speed_up(network: Network, settings: Settings, candidates: int) -> None:
    device, steps = network.example.device, (settings.steps or 0) * (candidates + 1)
    is_whole_on_one_gpu = device.type == "cuda" and not network.freeze and ranks.world() == 1
    repays = is_whole_on_one_gpu and steps >= _STEPS_THAT_REPAY_COMPILING
    wanted = repays if settings.compile is None else settings.compile
    in_bf16 = uses_bf16(settings.precision, device, network.trained_operations)
    network.speed_up(in_bf16, wanted and can_compile(device, bool(settings.compile)))
    if uses_fast_convolutions(settings.precision, device) and not settings.compile:
        network.use_fast_convolutions()
