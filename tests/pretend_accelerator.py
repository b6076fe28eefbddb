"""A device named "pretend" that computes on the CPU, and refuses what CUDA or MPS would.

It has a generator of its own, and raises on mixed devices, float64, a CPU generator, `.numpy()` and adaptive pooling
to a size that does not divide. Importing it makes it torch's accelerator for the rest of the process.
"""

import contextlib
import functools

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils import backend_registration

aten = torch.ops.aten
NAME = "pretend"
COPIES = {aten.copy_, aten._to_copy, aten._has_compatible_shallow_copy_type}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # these take indices from the CPU
JOINS = {aten.cat, aten.stack}  # unlike the rest, these take no scalar from the CPU


class Driver(backend_registration._DummyBackendModule):
    """What `torch.cuda` is to a GPU."""

    def __init__(self):
        self.generator, self.operations, self.broken = torch.Generator(), 0, False

    def use(self):
        if self.broken:
            raise RuntimeError("The driver is too old.")

    def manual_seed_all(self, seed):
        self.use()
        self.generator.manual_seed(seed)

    def get_rng_state(self, device=None):
        self.use()
        return self.generator.get_state()

    def set_rng_state(self, state, device=None):
        self.generator.set_state(state)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    @contextlib.contextmanager
    def drawing(self):
        """The CPU's kernels draw from this device's generator."""
        with torch.random.fork_rng([], device_type="cpu"):
            torch.set_rng_state(self.generator.get_state())
            yield
            self.generator.set_state(torch.get_rng_state())


class PretendTensor(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        if host.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        tensor = Tensor._make_wrapper_subclass(cls, host.shape, device=DEVICE, **layout)
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, *args, **kwargs or {})

    @property
    def data(self):
        return Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        Tensor.data.__set__(self, other)
        self.host = other.host

    def tolist(self):
        return self.host.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("A tensor on this device must be copied to the CPU first.")
        return self.host.numpy().copy()

    def __reduce_ex__(self, protocol):
        return self.host.clone().__reduce_ex__(protocol)

    def __repr__(self):
        return f"{self.host} on {NAME}"


def compute(operation, *args, **kwargs):
    driver.use()
    driver.operations += 1
    refuse_what_a_gpu_would(operation.overloadpacket, args, kwargs)
    if operation is aten._has_compatible_shallow_copy_type.default:
        return args[0].device == args[1].device
    stays = (kwargs.get("device") or DEVICE).type == NAME and not (operation is aten.copy_.default and args[0].is_cpu)
    if kwargs.get("device"):
        kwargs["device"] = torch.device("cpu")
    given = {}

    def to_host(tensor):
        given[id(tensor.host)] = tensor
        return tensor.host

    def to_device(host):
        tensor = given.get(id(host))
        if tensor is None:
            return PretendTensor(host)
        if (tensor.shape, tensor.stride()) != (host.shape, host.stride()):  # resized in place
            tensor.data = PretendTensor(host)
        return tensor

    args, kwargs = pytree.tree_map_only(PretendTensor, to_host, (args, kwargs))
    with driver.drawing() if torch.Tag.nondeterministic_seeded in operation.tags else contextlib.nullcontext():
        result = operation(*args, **kwargs)
    return pytree.tree_map_only(Tensor, to_device, result) if stays else result


def refuse_what_a_gpu_would(operation, args, kwargs):
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operation} was given a generator of the CPU.")
    if operation is aten._adaptive_avg_pool2d and any(a % b for a, b in zip(args[0].shape[-2:], args[1], strict=True)):
        raise RuntimeError("Adaptive pooling needs a size that divides the input's.")
    if operation in COPIES:
        return
    operands = pytree.tree_leaves((args[:1], args[2:]) if operation in INDEXING else (args, kwargs))
    for operand in operands:
        if isinstance(operand, Tensor) and operand.is_cpu and (operand.ndim or operation in JOINS):
            raise RuntimeError(f"{operation} was given tensors on both cpu and {NAME}.")


def keeping_attributes(apply):
    """Moved to a GPU, a parameter stays the same object. Here torch makes a new one."""

    def move(module, *args, **kwargs):
        before = dict(module.named_parameters(recurse=False))
        apply(module, *args, **kwargs)
        for name, weight in module.named_parameters(recurse=False):
            vars(weight).update(vars(before[name]) | vars(weight))
        return module

    return move


def copy_from(source, destination, non_blocking=False):
    """`torch.tensor(..., device=...)` copies without asking the tensor's class."""
    return compute(aten.copy_.default, destination, source)


driver = Driver()
backend_registration._setup_privateuseone_for_python_backend(NAME, driver)
DEVICE = torch.device(NAME, 0)
library = torch.library.Library("aten", "IMPL")
for factory in (aten.empty.memory_format, aten.empty_strided.default):
    library.impl(factory, functools.partial(compute, factory), "PrivateUse1")
library.impl("_copy_from", copy_from, "PrivateUse1")
nn.Module._apply = keeping_attributes(nn.Module._apply)
torch.autograd.set_multithreading_enabled(False)
