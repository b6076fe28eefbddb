"""Cuts any network into consecutive parts that share its weights and together compute exactly what it does."""

import contextlib
import functools
import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree as pytree

from adakit.errors import InputError, unknown
from adakit.kernels.convolutions import FastConvolutions
from adakit.model.feature_specs import Features, main_tensor, with_main
from adakit.runtime.guest import turn
from adakit.runtime.randomness import private_generators


@dataclass(frozen=True)
class Cut:
    """Just after the module at `path`, or just before it."""

    path: str
    before: bool = False


class Part(nn.Module):
    """A stretch of a network. A trace fixes the mode of functional dropout, so there is one for each mode."""

    def __init__(self, for_training: nn.Module, for_evaluation: nn.Module, follows_a_cut: bool) -> None:
        super().__init__()
        self.for_training, self.for_evaluation, self.follows_a_cut = for_training, for_evaluation, follows_a_cut
        self.bf16 = self.bf16_in_evaluation = self.fast_convolutions = False

    @classmethod
    def of(cls, whole: nn.Module) -> "Part":
        return cls(whole, whole, follows_a_cut=False)

    def forward(self, features: Features) -> Features:
        if self.follows_a_cut:  # an in-place activation would overwrite the caller's features
            features = with_main(features, main_tensor(features).clone())
        layers = self.for_training if self.training else self.for_evaluation
        if not (self.bf16 if self.training else self.bf16_in_evaluation):
            with FastConvolutions() if self.fast_convolutions else contextlib.nullcontext():
                return layers(features)
        # Inside a caller's own autocast, the cache would outlive the step and keep the old weights.
        with torch.autocast(main_tensor(features).device.type, torch.bfloat16, cache_enabled=False):
            features = layers(features)
        return with_main(features, main_tensor(features).float())  # losses need the full precision


def split(model: nn.Module, at: str, example: Tensor) -> tuple[nn.Module, nn.Module]:
    """Cut `model` after the module at path `at`, into `encoder, head` with `head(encoder(x)) == model(x)`.

    Both share the model's weights, so move it to its device first. `example` is a batch of at least two inputs.
    """
    encoder, head = split_at(model, [Cut(at)], example)
    return encoder, head


def split_at(model: nn.Module, cuts: Sequence[Cut], example: Tensor, verify: bool = True) -> list[Part]:
    """One more part than there are cuts, which must be in the order that the network reaches them."""
    paths = [path for path, _ in model.named_modules(remove_duplicate=False) if path]
    for cut in cuts:
        if cut.path not in paths:
            raise unknown("module path", cut.path, paths)
    failure: Exception | None = None
    for deep in (False, True):
        try:
            with undisturbed(model):
                training, evaluation = (_trace_parts(model.train(mode), cuts, deep) for mode in (True, False))
                parts = [Part(*pair, i > 0) for i, pair in enumerate(zip(training, evaluation, strict=True))]
                if verify:
                    _verify(model, parts, example)
        except InputError:
            raise
        except Exception as error:
            failure = failure or error
        else:
            for part in parts:
                part.training = model.training
            return parts
    raise InputError(
        f"Cannot split {type(model).__name__} at {' and '.join(cut.path for cut in cuts)} "
        f"({type(failure).__name__}: {failure}). Choose a split point between top-level modules, or give the "
        "network as nn.Sequential(encoder, head) and split it at '0'."
    ) from failure


def modules_called(model: nn.Module, example: Tensor) -> dict[str, tuple[int, ...]]:
    """The places to cut: paths of the modules called exactly once, as their calls end, with their output shapes."""
    calls: dict[str, list[tuple[int, ...]]] = {}

    def record(path: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        tensors = [leaf for leaf in pytree.tree_leaves(output) if isinstance(leaf, Tensor)]
        calls.setdefault(path, []).append(tuple(tensors[0].shape[1:]) if tensors else ())

    with undisturbed(model), contextlib.ExitStack() as hooks, torch.no_grad():
        for path, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(functools.partial(record, path)))
        try:
            model.eval()(example)
        except (RuntimeError, AssertionError, ValueError) as error:
            size = "x".join(map(str, example.shape[-2:]))
            raise InputError(f"The network cannot take {size} images ({error}); see --image-size.") from error
    return {path: shapes[0] for path, shapes in calls.items() if path and len(shapes) == 1}


@contextlib.contextmanager
def undisturbed(model: nn.Module) -> Iterator[None]:
    """Restores the modes, the buffers and the random generators after a trial run."""
    modes = [(module, module.training) for module in model.modules()]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    accelerator = next((each.device for each in model.parameters() if not (each.is_cpu or each.is_meta)), None)
    try:
        with turn, private_generators(accelerator):
            yield
    finally:
        for module, mode in modes:
            module.training = mode
        for buffer, saved in buffers:
            buffer.copy_(saved)


class _Root(nn.Module):
    """Calls the model with one argument, so that its optional ones are not traced as inputs."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Any:
        return self.model(images)


class _Tracer(fx.Tracer):
    """Opens only the modules that contain a cut or, if `deep`, all that can be opened. Notes where the cuts fall.

    While it traces, torch.fx sends it the calls of every module in the process. Those of other threads pass through.
    """

    def __init__(self, model: nn.Module, cuts: Sequence[Cut], deep: bool) -> None:
        timm = sys.modules.get("timm.layers")  # slow to import, and loaded already if the model has layers of it
        functions, modules = (timm.get_notrace_functions(), timm.get_notrace_modules()) if timm else ((), ())
        super().__init__(autowrap_modules=(math,), autowrap_functions=tuple(functions))
        self.untraceable = tuple(modules)
        self.deep, self.thread = deep, threading.current_thread()
        self.cut_modules = {cut: model.get_submodule(cut.path) for cut in cuts}
        self.opened = {
            model.get_submodule(".".join(cut.path.split(".")[:depth]))
            for cut in cuts
            for depth in range(cut.path.count(".") + 1)
        }
        # torch.fx finds untraceable functions only beside a `forward` that is called, and timm has other ways in.
        self._autowrap_search += filter(None, {sys.modules.get(type(each).__module__) for each in self.opened})
        self.marks: dict[Cut, list[tuple[int, fx.Node]]] = {cut: [] for cut in cuts}

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        if m in self.opened:
            return False
        return not self.deep or isinstance(m, self.untraceable) or super().is_leaf_module(m, module_qualified_name)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        if threading.current_thread() is not self.thread:
            return attr_val
        return super().getattr(attr, attr_val, parameter_proxy_cache)

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if threading.current_thread() is not self.thread:
            return forward(*args, **kwargs)
        self._mark(m, args, before=True)
        output = super().call_module(m, forward, args, kwargs)
        self._mark(m, output, before=False)
        return output

    def _mark(self, module: nn.Module, values: Any, before: bool) -> None:
        for cut, cut_module in self.cut_modules.items():
            if cut_module is module and cut.before == before:
                proxy = next(leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, fx.Proxy))
                self.marks[cut].append((len(self.graph.nodes), proxy.node))


def _trace_parts(model: nn.Module, cuts: Sequence[Cut], deep: bool) -> list[fx.GraphModule]:
    root, tracer = _Root(model), _Tracer(model, cuts, deep)
    nodes = list(tracer.trace(root).nodes)
    from_input: set[fx.Node] = set()
    for node in nodes:
        if node.op == "placeholder" or from_input.intersection(node.all_input_nodes):
            from_input.add(node)
    parts, start, inputs = [], 1, nodes[:1]
    for cut, marks in tracer.marks.items():
        if len(marks) != 1:
            raise InputError(f"Cannot split at {cut.path}: the network calls it {len(marks)} times, not once.")
        end, main = marks[0]
        if end < start:
            raise InputError(f"--freeze must name a point before the split, and {cut.path} comes first.")
        later = set(nodes[end:])
        carried = [main, *(n for n in nodes[:end] if n is not main and n in from_input and later & set(n.users))]
        parts.append(_subgraph(root, inputs, nodes[start:end], main if len(carried) == 1 else tuple(carried)))
        start, inputs = end, carried
    return [*parts, _subgraph(root, inputs, nodes[start:-1], nodes[-1].args[0])]


def _subgraph(root: nn.Module, inputs: list[fx.Node], body: list[fx.Node], output: Any) -> fx.GraphModule:
    graph = fx.Graph()
    features = fx.Proxy(graph.placeholder("features"))
    copies = {node: (features if len(inputs) == 1 else features[i]).node for i, node in enumerate(inputs)}  # type: ignore[index]

    def copy(node: fx.Node) -> fx.Node:
        # What does not depend on the image, such as a parameter, is fetched again instead of carried.
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
        return copies[node]

    for node in body:
        copy(node)
    graph.output(fx.map_arg(output, copy))
    return fx.GraphModule(root, graph)


@torch.no_grad()
def _verify(model: nn.Module, parts: list[Part], example: Tensor) -> None:
    for mode in (True, False):
        outputs = []
        for network in (model, nn.Sequential(*parts)):
            with undisturbed(model):
                outputs.append(network.train(mode)(example.clone()))
        torch.testing.assert_close(outputs[1], outputs[0], equal_nan=True, msg="the parts' output differs")
