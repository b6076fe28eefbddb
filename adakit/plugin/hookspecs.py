"""The contract between adakit and its plugins.

A plugin is a module listed under the `adakit` entry point. Each hook receives `register` and calls it once per
component:

    @adakit.hookimpl
    def adakit_losses(register):
        register("hinge", "my_package.losses:Hinge", "Hinge loss on the domain logits")

The target is the object itself or a lazy "module:attr" string, which keeps torch out of `--help` and listings.
Its parameters that have defaults are its options, set with `--set NAME.OPTION=VALUE`.
"""

from typing import Any, Protocol

import pluggy

hookspec = pluggy.HookspecMarker("adakit")
hookimpl = pluggy.HookimplMarker("adakit")


class Register(Protocol):
    def __call__(self, name: str, target: Any, summary: str = "", **traits: Any) -> None: ...


@hookspec
def adakit_tasks(register: Register) -> None:
    """Subclasses of `Task`, built as `(classes: ClassMap)`. Their traits are what is needed without torch:

    - `labelling`: the subclass of `Labelling` that reads its labels, or a "module:attr" string for it.
    - `metrics`: the title of each score by its key, the main one first. A run's table leaves out the `minor_metrics`.
    - `provides`: what its outputs are. "vectors" are N x K, "maps" are N x K x h x w, and "classes" are logits.
    - `built_as`: the task whose networks have outputs of the same shape, so that every such backbone serves.
    - `methods`: the tuples of methods that `auto` chooses among.
    """


@hookspec
def adakit_backbones(register: Register) -> None:
    """Factories `(request: BackboneRequest) -> Backbone`.

    Traits: `tasks`, the tasks it can do, the usual one first; `family=True` to be named `NAME:VARIANT`.
    """


@hookspec
def adakit_split_points(register: Register) -> None:
    """Names for places to cut anyone's backbone, registered under that backbone's name.

    The target maps names to module paths, or is a function `(backbone: Backbone) -> dict` that does.
    """


@hookspec
def adakit_losses(register: Register) -> None:
    """Subclasses of `DomainLoss`: from domain logits to the discriminator's and the encoder's loss."""


@hookspec
def adakit_discriminators(register: Register) -> None:
    """Factories `(features: FeatureSpec) -> nn.Module`; the module maps features to logits, one row an image."""


@hookspec
def adakit_extras(register: Register) -> None:
    """Subclasses of `Extra`, built as `(discriminator, features: FeatureSpec)`. Extras stack."""


@hookspec
def adakit_methods(register: Register) -> None:
    """Subclasses of `Method`, built as `(context: MethodContext)`.

    Traits:

    - `needs`: what a task must provide, such as ("classes", "vectors"). Or list the `tasks` by name.
    - `source_free=True` if it needs no source data.
    - `uses_estimate=True` to find the run's estimate of the target in `context.estimates`.
    - `uses_teacher=True` to have a teacher adapted first, and find its labels in `step.teachers_labels`.
    - `plain_target`: the tasks in which it gains nothing from augmented target images.
    - `candidates=True` if the target instead maps each task to the tuples of methods to choose among.
    """


@hookspec
def adakit_datasets(register: Register) -> None:
    """Readers `(request: DataRequest) -> Dataset | None`, which return None for data of another layout.

    Trait: `priority` (default 100). Readers are asked from the highest down; the built-ins use 0 to 90.
    """


@hookspec
def adakit_augmentations(register: Register) -> None:
    """Factories `()` of batch transforms `(images, masks) -> (images, masks)`.

    Images are floats from 0 to 1, N x 3 x H x W. Masks are N x H x W class indices with -1 for ignored pixels,
    or None. Draw from torch's global generator, which adakit seeds.

    Trait: `uses_target=True` to get target images as a third argument, with the source batches of candidates.
    """


@hookspec
def adakit_validators(register: Register) -> None:
    """Functions `(evidence: Evidence) -> float`, in points. The candidate with the highest sum is delivered.

    Trait: `needs`, as for a method.
    """


@hookspec
def adakit_callbacks(register: Register) -> None:
    """Subclasses of `Callback`, built without arguments: observers of a run."""


@hookspec
def adakit_engines(register: Register) -> None:
    """Subclasses of `Engine`, built without arguments: ways to run a network forwards only."""
