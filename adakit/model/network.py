"""A model cut into a frozen trunk, an encoder and a head."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from adakit.errors import InputError, UnsuitableFeatures
from adakit.model.backbone import is_pretrained, mark_pretrained
from adakit.model.feature_specs import Features, FeatureSpec, Rows, main_tensor, with_main
from adakit.model.operations import count_operations
from adakit.model.splitting import Cut, Part, modules_called, split_at, undisturbed

_BatchNorm = nn.modules.batchnorm._BatchNorm


class Network:
    """`example` is a batch of three inputs. `rebuild(outputs)` makes an untrained model of the same kind.

    Without a `split` the encoder runs to the outputs, so that a model which cannot be traced still trains.
    """

    def __init__(
        self,
        model: nn.Module,
        split: str | None,
        freeze: str | None,
        example: Tensor,
        rebuild: Callable[[int], nn.Module],
    ) -> None:
        self.model, self.split, self.freeze, self.example, self.rebuild = model, split, freeze, example, rebuild
        if split and freeze == split:
            raise InputError("--freeze and --split name the same point, which leaves the encoder nothing to learn.")
        cuts = [Cut(at) for at in (freeze, split) if at]
        parts = split_at(model, cuts, example[:2]) if cuts else [Part.of(model)]
        *frozen, self.encoder, self.head = parts if split else [*parts, Part.of(nn.Identity())]
        self.head.register_forward_hook(lambda _head, _input, output: main_tensor(output))  # some return a dict
        self.trunk: nn.Module = frozen[0] if frozen else nn.Identity()
        if not list(self.encoder.parameters()):
            raise InputError(f"The encoder has no weights to train before the split at {split}; see --freeze.")
        with undisturbed(model), torch.no_grad():
            self.eval()
            inputs = [self.trunk(example[:count]) for count in (2, 3)]
            features = [self.encoder(each) for each in inputs]
            self.output_shape = self.head(features[0]).shape[1:]
            self.trained_operations = count_operations(self.trained_layers(), inputs[0]).total // 2
        if len(main_tensor(features[0])) != 2:
            raise UnsuitableFeatures(f"The features at {split} are not one row an image. Choose another --split.")
        self.starts_from_vectors = bool(freeze) and main_tensor(inputs[0]).ndim == 2
        self.carries_skips = not isinstance(features[0], Tensor)
        self.input_rows, self.feature_rows = Rows.probe(*inputs), Rows.probe(*features)
        height, width = example.shape[-2:]
        after = sum(weight.ndim > 1 for weight in self.head.parameters())
        build_tail = self._build_tail if split else None
        self.features = FeatureSpec(tuple(main_tensor(features[0]).shape[1:]), (height, width), build_tail, after)

    def eval(self) -> None:
        for part in (self.model, self.trunk, self.encoder, self.head):
            part.eval()

    def train(self, keeps_statistics: Callable[[nn.Module], bool]) -> None:
        self.encoder.train()
        self.head.train()
        self.trunk.eval().requires_grad_(False)
        for module in self.model.modules():
            if isinstance(module, _BatchNorm) and keeps_statistics(module):
                module.eval()

    def encode(self, source: Features, target: Features) -> tuple[Features, Features]:
        """Both domains as one batch, so that BatchNorm treats them alike, unless the cuts forbid slicing it.

        A segmenter keeps the source's statistics instead: joint ones would carry the target's class proportions.
        """
        if len(self.output_shape) > 1:
            encoded = self.encoder(source)
            with _statistics_kept(self.encoder):
                return encoded, self.encoder(target)
        if self.input_rows and self.feature_rows:
            return self.feature_rows.halves(self.encoder(self.input_rows.join(source, target)))
        return self.encoder(source), self.encoder(target)

    def changing_buffers(self) -> list[Tensor]:
        """Those that a training step may change."""
        modules = nn.ModuleList([self.encoder, self.head]).modules()
        return [buffer for module in modules if module.training for buffer in module.buffers(recurse=False)]

    def trained_layers(self) -> nn.Module:
        """From the encoder's inputs to logits."""
        return nn.Sequential(self.encoder, self.head)

    def frozen_copy(self) -> nn.Module:
        """Of `trained_layers`, as they are now. It serves training, and so computes in training's precision."""
        parts = copy.deepcopy([self.encoder, self.head])
        for part in parts:
            part.bf16_in_evaluation = part.bf16
        return nn.Sequential(*parts).requires_grad_(False).eval()

    def edit_inputs(self, edit: Callable[..., Tensor], first: Features, *others: Features) -> Features:
        """`first`, with `edit(first's map, others' maps...)` in place of each of its tensors, seen as N x C x H x W."""
        if self.input_rows is None:
            raise UnsuitableFeatures("This network's batches cannot be taken apart at --freeze; choose another point.")
        edited = [tensor.clone() for tensor in self.input_rows.tensors(first)]
        for tensors in zip(edited, *map(self.input_rows.tensors, others), strict=True):
            maps = list(map(FeatureSpec(tuple(tensors[0].shape[1:]), self.features.image_size).as_map, tensors))
            maps[0].copy_(edit(*maps))
        return self.input_rows.rebuild(edited, first)

    def speed_up(self, bf16: bool, compiled: bool) -> None:
        """For training only: evaluation stays in full precision, as the delivered model is."""
        self.encoder.bf16 = self.head.bf16 = bf16
        if compiled:
            self.encoder.for_training.compile()

    def use_fast_convolutions(self) -> None:
        for part in (self.trunk, self.encoder, self.head):
            if isinstance(part, Part):
                part.fast_convolutions = True

    def trained_state(self) -> dict[str, Tensor]:
        """The model's `state_dict` without the frozen trunk, which can be loaded again."""
        frozen = {id(tensor) for tensor in self.trunk.state_dict(keep_vars=True).values()}
        state = self.model.state_dict(keep_vars=True)
        return {name: tensor.detach() for name, tensor in state.items() if id(tensor) not in frozen}

    def load_trained_state(self, state: Mapping[str, Tensor]) -> None:
        self.model.load_state_dict(state, strict=False)

    def _build_tail(self, outputs: int, drop: int) -> nn.Module:
        # Swapping the last layer silently fails on models with several heads, so the model is built again.
        assert self.split is not None
        twin = self.rebuild(outputs)
        _copy_matching(self.model, twin)
        cuts = [Cut(self.split)]
        if drop:
            cuts.append(Cut(self._weight_layer_from_end(twin, drop), before=True))
        encoder, tail = split_at(twin, cuts, self.example[:2], verify=False)[:2]
        tail.bf16, tail.fast_convolutions = self.head.bf16, self.head.fast_convolutions
        if not self.carries_skips:
            return _Tail(tail, None)
        encoder.eval()
        return _Tail(tail, lambda count: encoder(self.example.new_zeros(count, *self.example.shape[1:])))

    def _weight_layer_from_end(self, model: nn.Module, count: int) -> str:
        paths = list(modules_called(model, self.example[:2]))
        layers = weight_layers(model, paths[paths.index(str(self.split)) + 1 :])
        if len(layers) < count:
            raise InputError(f"Cannot remove {count - 1} layers: {max(0, len(layers) - 1)} follow {self.split}.")
        return layers[-count]


@contextlib.contextmanager
def _statistics_kept(part: nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as modes:
        for module in part.modules():
            if isinstance(module, _BatchNorm) and module.training:
                modes.callback(module.eval().train)
                # The backward pass needs these values, and a later forward pass of the same step changes them.
                for name, buffer in list(module.named_buffers(recurse=False)):
                    modes.callback(setattr, module, name, buffer)
                    setattr(module, name, buffer.clone())
        yield


def weight_layers(model: nn.Module, paths: Sequence[str]) -> list[str]:
    """Those of the modules at `paths` that are linear layers, convolutions or the like."""
    return [
        path
        for path in paths
        if not list((module := model.get_submodule(path)).children())
        and any(weight.ndim > 1 for weight in module.parameters())
    ]


class _Tail(nn.Module):
    """The layers after the split, fed the main tensor alone.

    Skips that also cross the cut come from a blank image: they would give the domain away where the adversarial
    loss cannot act. BatchNorm keeps its statistics, since normalising a one-domain batch would hide the domain.
    """

    def __init__(self, layers: nn.Module, blank_features: Callable[[int], Features] | None) -> None:
        super().__init__()
        self.layers = layers
        self.blank_features = blank_features and functools.cache(torch.no_grad()(blank_features))

    def train(self, mode: bool = True) -> "_Tail":
        super().train(mode)
        for module in self.modules():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self

    def forward(self, features: Tensor) -> Tensor:
        whole = with_main(self.blank_features(len(features)), features) if self.blank_features else features
        return main_tensor(self.layers(whole))


def _copy_matching(model: nn.Module, twin: nn.Module) -> None:
    originals = model.state_dict(keep_vars=True)
    with torch.no_grad():
        for name, tensor in twin.state_dict(keep_vars=True).items():
            if name in originals and originals[name].shape == tensor.shape:
                tensor.copy_(originals[name])
                if is_pretrained(originals[name]):
                    mark_pretrained(tensor)
