"""Every setting, defined once: flags, TOML keys and Python keywords all come from `Settings`."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from adakit.errors import InputError
from adakit.plugin.registry import registry

MAX_IMAGE_SIDE = 8192  # a batch of larger images fits no device
# Far above any real run, so that a slip of the keyboard is refused before it takes the memory or the day.
MAX_STEPS, MAX_BATCH_SIZE, MAX_VIEWS, MAX_STAGES = 10_000_000, 8192, 1000, 1000
OWN_BACKBONE = "own"  # what a run of --model is saved as
RUNS_CODE = ("plugin", "model")  # so these are never read from a file, nor saved in one
LABELLED_FLAGS = ("source", "source-test", "target-test", "via-test", "target-labelled", "oracle")


def _setting(default: Any, metavar: str, help: str, **traits: Any) -> Any:
    """Traits: `least` and `most` bound a number; a `path` is relative to the settings file that holds it."""
    return field(default=default, metadata={"metavar": metavar, "help": help, **traits})


@dataclass(frozen=True)
class Settings:
    """None means that the default follows from the backbone or the data."""

    source: tuple[str, ...] = _setting((), "PATH", "Labelled images. Default: synthetic street scenes.", path=True)
    target: tuple[str, ...] = _setting((), "PATH", "Unlabelled images of the new condition.", path=True)
    target_test: tuple[str, ...] = _setting((), "PATH", "Labelled target images, only to score.", path=True)
    source_images: int | None = _setting(
        None, "N", "Use at most this many source images, for a quick run. Classes take turns.", least=2
    )
    source_test: tuple[str, ...] = _setting((), "PATH", "Source images to score. Default: a held-out slice.", path=True)
    oracle: tuple[str, ...] = _setting((), "PATH", "Labelled target training images, for an upper bound.", path=True)
    target_labelled: tuple[str, ...] = _setting((), "PATH", "A few labelled target images, to train on.", path=True)
    via: tuple[str, ...] = _setting((), "PATH", "Unlabelled conditions to adapt through first, in order.", path=True)
    via_test: tuple[str, ...] = _setting((), "PATH", "Labelled images of each --via, only to score.", path=True)
    stages: int = _setting(
        1, "N", "Adapt to the target in this many parts, nearest to the source first.", least=1, most=MAX_STAGES
    )
    classes: str | None = _setting(
        None, "FILE", "Class names, one a line, or an id,name or name,r,g,b table.", path=True
    )
    label_map: tuple[str, ...] = _setting(
        (), "FLAG=FILE", "A CSV of from,to rows that relabels the set of that flag.", path=True
    )
    free_space: tuple[str, ...] = _setting((), "CLASS,...", "Drivable classes; adds mean average precision.")
    ignore_index: int | None = _setting(
        None, "N", "Mask id to leave out, or -1 for none. Default: 255 beside small ids.", least=-1, most=2**31 - 1
    )
    bit_depth: int | None = _setting(None, "N", "Bits in use in 16-bit images. Default: measured.", least=8, most=16)
    skip_unreadable: bool = _setting(False, "", "Skip and list damaged images instead of refusing them.")
    task: str | None = _setting(None, "NAME", "What to predict, where the labels allow several tasks.")

    backbone: str = _setting("timm:vit_small_patch14_dinov2.lvd142m", "NAME", "The network.")
    model: str | None = _setting(None, "FILE.py:FUNCTION", "Your own network: a function that returns its nn.Module.")
    mean: tuple[float, ...] = _setting((), "R,G,B", "What --model takes from pixels of 0 to 1. Default: ImageNet's.")
    std: tuple[float, ...] = _setting((), "R,G,B", "What --model then divides them by. Default: ImageNet's.")
    pretrained: bool = _setting(True, "", "Start from the backbone's published weights.")
    weights: str | None = _setting(None, "FILE", "Start from these weights instead, or those of --model.", path=True)
    from_: str | None = _setting(None, "RUN", "Continue that run's model. --source is then optional.", path=True)
    split: str | None = _setting(None, "NAME", "Where the encoder ends: a split point or a module path.")
    freeze: str | None = _setting(None, "NAME", "Train nothing up to this split point, or 'none'.")
    image_size: str | None = _setting(None, "HxW", "Size that images are resized to.")

    method: tuple[str, ...] = _setting(
        ("auto",), "NAME", "How to adapt; several combine. --loss or --disc alone means adversarial."
    )
    teacher: str | None = _setting(None, "BACKBONE|RUN", "For --method teacher. Default: the default backbone.")
    loss: str = _setting("confusion", "NAME", "The adversarial loss.")
    disc: str = _setting("global", "NAME", "The domain discriminator.")
    extra: tuple[str, ...] = _setting((), "NAME", "A wrapper around the discriminator. Several stack.")
    lambda_: float | None = _setting(None, "X", "Weight of the adversarial loss. Default: the loss's own.", least=0)
    set: Mapping[str, Any] = field(
        default_factory=dict, metadata={"metavar": "PLUGIN.OPTION=VALUE", "help": "An option of a plugin."}
    )

    plugin: tuple[str, ...] = _setting((), "FILE.py", "Load plugins from a Python file.", path=True)
    validator: tuple[str, ...] = _setting(
        ("estimate",), "NAME", "A label-free score. Of the models that the guard lets pass, the best is delivered."
    )
    guard: bool = _setting(True, "", "Deliver an adapted model only if the evidence backs it.")

    augment: str = _setting("appearance", "NAME", "none, plain, appearance or a plugin's name.")
    views: int | None = _setting(
        None, "N", "Cached views of each image behind a frozen trunk; 0 for none.", least=0, most=MAX_VIEWS
    )
    steps: int | None = _setting(None, "N", "Training steps, warm-up included.", least=1, most=MAX_STEPS)
    warmup_steps: int | None = _setting(None, "N", "Source-only steps before adapting.", least=0, most=MAX_STEPS)
    batch_size: int | None = _setting(None, "N", "Images per domain and step.", least=1, most=MAX_BATCH_SIZE)
    accumulate: int = _setting(
        1, "N", "Take each batch in this many parts, to save memory.", least=1, most=MAX_BATCH_SIZE
    )
    lr: float | None = _setting(None, "X", "Peak learning rate; pretrained layers get a tenth.", least=0)
    clip: float = _setting(5.0, "X", "Largest gradient norm of each part; 0 for no clipping.", least=0)
    batchnorm: Literal["keep", "train"] = _setting("keep", "NAME", "keep or train the pretrained statistics.")
    seed: int = _setting(0, "N", "Seed of the weights and the data order.", least=0, most=2**32 - 1)

    device: str = _setting("auto", "D", "auto, cpu, cuda, cuda:N or mps.")
    devices: int = _setting(1, "N", "Devices, or CPU processes, that share each batch.", least=1, most=256)
    precision: Literal["auto", "fp32", "bf16"] = _setting(
        "auto", "NAME", "fp32, bf16 or auto: bf16 where it is faster."
    )
    engine: str = _setting("auto", "NAME", "What runs the layers that do not train. auto takes the fastest.")
    compile: bool | None = _setting(None, "", "Compile the encoder. Default: in long runs on CUDA.")
    workers: int | None = _setting(None, "N", "Threads that decode images. Default: one a core.", least=0, most=256)
    checkpoint_seconds: float = _setting(120.0, "X", "Seconds between checkpoints.", least=0)
    callback: tuple[str, ...] = _setting((), "NAME", "An observer of the run.")
    report: bool = _setting(True, "", "Write report.html.")
    out: str | None = _setting(None, "DIR", "The new run folder. Default: runs/DATE-TIME.", path=True)

    def tuned_methods(self) -> list[str]:
        """The methods that were given a setting. `auto` tries them too, or that setting would do nothing."""
        owners = {key.partition(".")[0] for key in self.set}
        if self.extra or self.lambda_ is not None or owners & {self.loss, self.disc}:
            owners.add("adversarial")
        if self.teacher or (self.model and self.source):
            owners.add("teacher")
        return [plugin.name for plugin in registry().of_kind("method") if plugin.name in owners]

    def create(self, kind: str, name: str, *arguments: Any) -> Any:
        """Build the named plugin with its options."""
        return registry().find(kind, name).bind(self.set)(*arguments)

    @property
    def size(self) -> tuple[int, int] | None:
        return None if self.image_size is None else parse_size(self.image_size, "image-size")

    @property
    def label_maps(self) -> dict[str, str]:
        """The file of each flag. The source's test set is labelled as the source is, unless it has its own."""
        files = dict(entry.split("=", 1) for entry in self.label_map)
        return ({"source-test": files["source"]} if "source" in files else {}) | files

    def as_table(self) -> dict[str, Any]:
        """The settings as TOML keys. Without `out` it repeats a run into a new folder, and it names no code."""
        values = {key: getattr(self, each.name) for key, each in FIELDS.items() if key not in ("out", *RUNS_CODE)}
        return {key: value for key, value in values.items() if value is not None}


FIELDS = {each.name.rstrip("_"): each for each in dataclasses.fields(Settings)}


def parse_size(size: Any, name: str) -> tuple[int, int]:
    text = "x".join(map(str, size)) if isinstance(size, list | tuple) else str(size)
    match = re.fullmatch(r"(\d{1,9})(?:\s*[xX]\s*(\d{1,9}))?", text.strip())
    sides = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if min(sides) < 1 or max(sides) > MAX_IMAGE_SIDE:
        raise InputError(f"Bad value {size!r} for {name}: give HxW, each 1 to {MAX_IMAGE_SIDE}.")
    return sides


def is_repeatable(definition: dataclasses.Field[Any]) -> bool:
    return definition.name == "set" or isinstance(definition.default, tuple)
