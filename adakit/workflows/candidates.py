"""Which candidates a run trains, and their methods."""

from collections.abc import Iterable, Mapping, Sequence

from adakit.errors import InputError
from adakit.features.feeds import Feed
from adakit.model.network import Network
from adakit.plugin.fit import fits
from adakit.plugin.registry import registry
from adakit.runtime.randomness import reseed
from adakit.settings import Settings
from adakit.tasks.contract import Task
from adakit.training.method import Method, MethodContext
from adakit.training.target_estimate import Estimate

FEW_LABELS = "few_labels"


def candidates(settings: Settings, task: str) -> dict[str, tuple[str, ...]]:
    """Each candidate's name and methods. Source only, which every run has, is not among them."""
    for name in settings.validator:
        if not fits(registry().find("validator", name), task):
            raise InputError(f"The validator {name!r} does not fit {task}.")
    groups = _groups(settings, task)
    fitting = [group for group in groups if not _misfit(group, settings, task)]
    named = {"+".join(group): tuple(group) for group in fitting}
    is_chosen_for_the_user = groups != [settings.method]
    if not named and not (is_chosen_for_the_user and settings.target_labelled):
        raise InputError(_misfit(groups[0], settings, task))
    return named | ({FEW_LABELS: ()} if settings.target_labelled else {})


def _groups(settings: Settings, task: str) -> list[tuple[str, ...]]:
    """The named methods as one candidate, or those that a method such as `auto` chooses among."""
    for name in settings.method:
        if (plugin := registry().find("method", name)).traits.get("candidates"):
            if len(settings.method) > 1:
                raise InputError(f"The method {name!r} chooses among others, and does not combine with them.")
            tuned = settings.tuned_methods()
            # The usual candidates are made for a frozen trunk, and would double the time on a whole network.
            usual = () if settings.model and uses_teacher(tuned) else plugin.load().get(task, ())
            offered = [*usual, *((each,) for each in tuned)]
            if not offered:
                raise InputError(f"The method {name!r} has no candidates for {task}. Name a --method.")
            return offered
    return [settings.method]


def _misfit(names: Sequence[str], settings: Settings, task: str) -> str | None:
    for name in names:
        plugin = registry().find("method", name)
        if not fits(plugin, task):
            return f"The method {name!r} does not fit {task}."
        if settings.from_ and not settings.source and not plugin.traits.get("source_free"):
            methods = registry().of_kind("method")
            free = [each.name for each in methods if each.traits.get("source_free") and fits(each, task)]
            way_out = f"These do not: {', '.join(free)}." if free else "Or give --target-labelled."
            return f"The method {name!r} needs --source. {way_out}"
    return None


def uses_estimate(methods: Iterable[str]) -> bool:
    return any(registry().find("method", name).traits.get("uses_estimate") for name in methods)


def uses_teacher(methods: Iterable[str]) -> bool:
    return any(registry().find("method", name).traits.get("uses_teacher") for name in methods)


def takes_plain_target(methods: Iterable[str], task: str) -> bool:
    return all(task in registry().find("method", name).traits.get("plain_target", ()) for name in methods)


def build_methods(
    settings: Settings,
    names: Sequence[str],
    task: Task,
    network: Network,
    estimates: Mapping[Feed, Estimate] | None = None,
) -> Sequence[Method]:
    reseed(settings.seed, "methods")
    context = MethodContext(settings, task, network, estimates or {})
    return [settings.create("method", name, context).to(network.example.device) for name in names]


def try_methods(settings: Settings, task: Task, network: Network) -> None:
    """So that a method which cannot work with this network says so before any training."""
    for names in candidates(settings, task.name).values():
        build_methods(settings, names, task, network)
