"""What the processes of a run on several devices share. With one process, each of these does nothing."""

import contextlib
import datetime
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

T = TypeVar("T")
# The others wait while the first validates, saves and reports. A process that dies ends the wait at once.
_LONGEST_WAIT = datetime.timedelta(days=7)
# Carries Python objects, and is None while this process works alone. Not per thread: a GPU's backward pass has its own.
_messages: Any = None


def have_group() -> bool:
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Shares the work with the other processes of torch's default group, if there is one.

    They wait for each other on the CPU, through gloo: NCCL would give up on a long wait, and not notice a death.
    """
    if not have_group():
        yield
        return
    group = distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT)
    try:
        with _messages_through(group):
            yield
    finally:
        distributed.destroy_process_group(group)


def alone() -> contextlib.AbstractContextManager[None]:
    """For work that the other processes take no part in, where waiting for them would never end."""
    return _messages_through(None)


@contextlib.contextmanager
def _messages_through(group: Any) -> Iterator[None]:
    global _messages
    before, _messages = _messages, group
    try:
        yield
    finally:
        _messages = before


def world() -> int:
    return 1 if _messages is None else distributed.get_world_size()


def rank() -> int:
    return 0 if _messages is None else distributed.get_rank()


def own_share(items: Sequence[T]) -> Sequence[T]:
    return items[rank() :: world()]


def gathered(value: T) -> list[T]:
    """Every process's value, in the order of their ranks."""
    values = [value] * world()
    if world() > 1:
        distributed.all_gather_object(values, value, group=_messages)
    return values


def from_main(work: Callable[[], T]) -> T:
    """Does `work` in the first process alone, and gives every process its result or its error."""
    if world() == 1:
        return work()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            with alone():
                outcome[0] = work()
        except Exception as error:
            outcome[1] = error
    distributed.broadcast_object_list(outcome, src=0, group=_messages)
    if outcome[1]:
        raise outcome[1]
    return outcome[0]


def summed(tensor: Tensor) -> Tensor:
    """Over the devices."""
    return averaged(tensor) * world()


def averaged(tensor: Tensor) -> Tensor:
    """The mean over the processes. Gradients pass."""
    return tensor if world() == 1 else _Sum.apply(tensor) / world()


def joint(rows: Tensor) -> Tensor:
    """The rows of every device's batch, for a loss that looks at a batch as a whole. Gradients pass."""
    if world() == 1:
        return rows
    return _Sum.apply(torch.cat([rows if place == rank() else torch.zeros_like(rows) for place in range(world())]))


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return _Sum.apply(gradients[0])


class JointBatchNorm(TorchFunctionMode):
    """Normalises over all devices' batches. `nn.SyncBatchNorm` takes neither CPUs nor subclasses of BatchNorm."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_batch_norm if func is F.batch_norm else func)(*args, **kwargs or {})


def _batch_norm(
    batch: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return F.batch_norm(batch, running_mean, running_var, weight, bias, eps=eps)
    values = batch.float().movedim(1, -1)
    others, count = tuple(range(values.ndim - 1)), world() * values[..., 0].numel()
    mean = averaged(values.mean(others))
    variance = averaged((values - mean).square().mean(others))
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    values = (values - mean) * (variance + eps).rsqrt() * (1 if weight is None else weight)
    return (values if bias is None else values + bias).movedim(-1, 1).to(batch.dtype)
