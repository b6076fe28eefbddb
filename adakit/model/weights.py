"""Reading weight files without running code from them."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from adakit.errors import InputError

_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights")


def read_weights(path: str) -> dict[str, Tensor]:
    """A state dict from a safetensors or PyTorch file, bare or under a training checkpoint's usual key."""
    state: Any
    try:
        if path.endswith(".safetensors"):
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
        state = next((state[key] for key in _CHECKPOINT_KEYS if isinstance(state.get(key), Mapping)), state)
        state = {name.removeprefix("module."): tensor for name, tensor in state.items()}
        finite = all(tensor.isfinite().all() for tensor in state.values())
    except Exception as error:
        cause = error.strerror or error if isinstance(error, OSError) else "it is damaged, or holds more than tensors"
        raise InputError(f"Cannot read the weights in {path}: {cause}.") from error
    if not finite:
        raise InputError(f"The weights in {path} are not all finite.")
    return state


def load_weights(module: nn.Module, state: Mapping[str, Tensor], origin: object) -> None:
    """Fill all of `module` from `state`, which may hold more. A gap is an error, never a random layer."""
    require_fit(module, state, origin)
    module.load_state_dict(state, strict=False)


def require_fit(module: nn.Module, state: Mapping[str, Tensor], origin: object) -> None:
    wanted = {name: tensor for name, tensor in module.state_dict().items() if "num_batches_tracked" not in name}
    unfit = [name for name, tensor in wanted.items() if name not in state or state[name].shape != tensor.shape]
    if unfit:
        raise InputError(
            f"The weights in {origin} do not fit this backbone: {len(unfit)} of its {len(wanted)} tensors are "
            f"missing or of another shape, such as {unfit[0]!r}."
        )


def weights_key(module: nn.Module) -> str:
    hasher = hashlib.sha256()
    for tensor in dict.fromkeys(module.state_dict(keep_vars=True).values()):
        hasher.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return hasher.hexdigest()


@contextlib.contextmanager
def downloading(backbone: str) -> Iterator[None]:
    """Turns a failed download of published weights into an error that gives the ways out."""
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot get the pretrained weights of {backbone} ({cause}). Give a copy with --weights FILE, "
            "or start from random weights with --no-pretrained."
        ) from error
