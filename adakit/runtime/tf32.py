"""Torch's flags for computing float32 in less precision.

There are two sets: the older `allow_tf32` and `float32_matmul_precision`, and a tree of `fp32_precision` values in
which "none" follows the parent. Writing an older flag also writes the tree, and reading one raises if the two disagree.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch

_Node = tuple[str, str]
# Parents come first: a node shows its own value only once those above it are "none".
_DEFAULTS: dict[_Node, str] = {
    ("generic", "all"): "none",
    ("cuda", "all"): "none",
    ("mkldnn", "all"): "none",
    ("cuda", "matmul"): "none",
    ("cuda", "conv"): "tf32",
    ("cuda", "rnn"): "tf32",
    ("mkldnn", "matmul"): "none",
    ("mkldnn", "conv"): "none",
    ("mkldnn", "rnn"): "none",
}


@dataclass(frozen=True)
class _Flags:
    matmul_precision: str
    cudnn_allows_tf32: bool
    own: Mapping[_Node, str]
    in_effect: Mapping[_Node, str]


@contextlib.contextmanager
def default_tf32() -> Iterator[None]:
    """Torch's own defaults, under which both sets can be read and written. The earlier flags come back afterwards."""
    before = _reset()
    try:
        yield
    finally:
        _reset()
        _restore(before)


def _reset() -> _Flags:
    """Returns what the flags were, which can be read only on the way to the defaults."""
    in_effect = {node: _read(node) for node in _DEFAULTS}
    own = _exchange(_DEFAULTS)
    try:
        cudnn_allows_tf32 = torch.backends.cudnn.allow_tf32
    except RuntimeError:  # it disagrees with the tree, which now allows TF32
        cudnn_allows_tf32 = False
        torch.backends.cudnn.allow_tf32 = True
    matmul_precision = torch.get_float32_matmul_precision()
    if matmul_precision != "highest":
        torch.set_float32_matmul_precision("highest")
        _exchange(_DEFAULTS)
    return _Flags(matmul_precision, cudnn_allows_tf32, own, in_effect)


def _restore(flags: _Flags) -> None:
    if flags.matmul_precision != "highest":
        torch.set_float32_matmul_precision(flags.matmul_precision)
    if not flags.cudnn_allows_tf32:
        torch.backends.cudnn.allow_tf32 = False
    _exchange(dict(reversed(list(flags.own.items()))))
    # cuDNN's nodes start in a state that cannot be written: "tf32", unless a parent is set.
    _exchange({node: "none" for node, value in flags.in_effect.items() if _read(node) != value})


def _exchange(values: Mapping[_Node, str]) -> dict[_Node, str]:
    """Writes only what differs, and returns what was there."""
    before = {}
    for node, value in values.items():
        before[node] = _read(node)
        if before[node] != value:
            torch._C._set_fp32_precision_setter(*node, value)  # the public setter of mkldnn's root writes another node
    return before


def _read(node: _Node) -> str:
    return torch._C._get_fp32_precision_getter(*node)
