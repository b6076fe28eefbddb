"""A key for what a callable does, so that a changed augmentation never gets its old views from the cache."""

import contextlib
import hashlib
import inspect
import io
import json
import pickle
import sys
import types
import uuid
from typing import Any

import numpy as np
from torch import Tensor


def behaviour_key(function: object) -> str:
    """Of its code and all that is bound to it: a partial's arguments, a closure, an object's attributes.

    What cannot be described, such as code that has no file, gets a new key each time.
    """
    description = io.BytesIO()
    try:
        _Describer(description).dump(function)
    except Exception:  # objects refuse to be pickled in all kinds of ways
        return uuid.uuid4().hex
    return hashlib.sha256(description.getvalue()).hexdigest()


class _Describer(pickle.Pickler):
    """Writes code as its source instead of its name. Nothing ever reads the result back."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, protocol=5)
        self.fast = True  # no references between equal parts, which would depend on what Python happens to share

    def reducer_override(self, part: Any) -> Any:
        described: object
        if isinstance(part, types.FunctionType):
            closure = [cell.cell_contents for cell in part.__closure__ or ()]
            code = part.__qualname__, part.__code__.co_firstlineno, part.__code__.co_code
            defaults = part.__defaults__, part.__kwdefaults__
            described = _module_key(part.__globals__["__name__"]), code, defaults, closure
        elif isinstance(part, type) and part.__module__ != "builtins":
            described = part.__qualname__, [_module_key(each.__module__) for each in part.__mro__]
        elif isinstance(part, types.MethodType):
            described = part.__func__, part.__self__
        elif isinstance(part, types.ModuleType):
            described = _module_key(part.__name__)
        elif isinstance(part, Tensor):
            described = part.numpy(force=True)
        else:
            return NotImplemented
        return list, ([described],)


def _module_key(name: str) -> object:
    """Its source, and the plain values that its globals have now."""
    module = sys.modules[name]
    if name.partition(".")[0] in (*sys.stdlib_module_names, "torch", "numpy"):  # these change only with a version
        return name
    values: dict[str, object] = {}
    for key, value in vars(module).items():
        if isinstance(value, Tensor | np.ndarray):
            values[key] = value
        elif not key.startswith("__"):
            with contextlib.suppress(TypeError, ValueError):
                values[key] = json.dumps(value)
    return inspect.getsource(module), values
