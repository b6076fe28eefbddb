import contextlib

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from adakit.kernels import winograd
from adakit.kernels.convolutions import FastConvolutions

OURS = {
    "tiles with ragged edges": ((256, 288, 3, 1, 1), (9, 14, 11)),
    "tiles in several rounds": ((64, 64, 3, 1, 1), (5, 44, 48)),
    "strided": ((128, 96, 3, 2, 1), (9, 33, 30)),
    "unpadded": ((128, 128, 3, 1, (0, 1)), (4, 16, 17)),
    "pointwise": ((256, 512, 1, 2, 0), (8, 23, 24)),
}
TORCHS = {
    "dilated": ((256, 256, 3, 1, 1, 2), (4, 20, 20)),
    "grouped": ((256, 256, 3, 1, 1, 1, 2), (4, 20, 20)),
    "small": ((16, 16, 3, 1, 1), (2, 8, 8)),
}


def case(options, shape):
    torch.manual_seed(0)
    layer = nn.Conv2d(*options).to(memory_format=torch.channels_last)
    maps = torch.randn(shape[0], options[0], *shape[1:]).contiguous(memory_format=torch.channels_last)
    return layer, maps.requires_grad_()


def output_and_gradients(layer, maps):
    out = layer(maps)
    return out, *torch.autograd.grad(out.sin().sum(), [maps, *layer.parameters()])


def assert_close(ours, expected):
    for own, other in zip(ours, expected, strict=True):
        assert (own - other).abs().max() <= 1e-4 * other.abs().max()


@pytest.mark.parametrize("name", OURS | TORCHS)
def test_convolutions_and_their_gradients_differ_from_torchs_only_in_rounding(name):
    layer, maps = case(*(OURS | TORCHS)[name])
    expected = output_and_gradients(layer, maps)
    with FastConvolutions():
        ours = output_and_gradients(layer, maps)
    assert_close(ours, expected)
    assert ours[0].stride() == expected[0].stride()
    assert torch.equal(ours[2], expected[2]) == (name in TORCHS)


@pytest.mark.parametrize("recomputed", [False, True])
def test_gradient_penalties_work(recomputed):
    layer, maps = case(*OURS["tiles with ragged edges"])

    def penalty_gradients(mode):
        with mode:
            out = checkpoint(layer, maps, use_reentrant=False) if recomputed else layer(maps)
        (slope,) = torch.autograd.grad(out.sin().sum(), maps, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(layer.parameters()))

    assert_close(penalty_gradients(FastConvolutions()), penalty_gradients(contextlib.nullcontext()))


def test_an_activation_may_change_the_output_in_place_and_frozen_filters_pass_the_gradient():
    layer, maps = case(*OURS["tiles with ragged edges"])
    layer.requires_grad_(False)
    expected = torch.autograd.grad(layer(maps).tanh_().sum(), maps)
    with FastConvolutions():
        out = layer(maps).tanh_()
    assert_close(torch.autograd.grad(out.sum(), maps), expected)


def test_the_filters_gradient_is_not_computed_where_only_the_maps_is_wanted(monkeypatch):
    layer, maps = case(*OURS["tiles with ragged edges"])
    monkeypatch.delattr(winograd, "filter_gradient")
    with FastConvolutions():
        assert torch.autograd.grad(layer(maps).sum(), maps)[0].shape == maps.shape


def test_exporting_a_network_that_uses_them_leaves_them_working():
    class Fast(torch.nn.Conv2d):
        def forward(self, maps):
            with FastConvolutions():
                return super().forward(maps)

    winograd._transforms.cache_clear()
    layer, maps = (
        Fast(256, 256, 3, padding=1),
        torch.randn(2, 256, 20, 20).contiguous(memory_format=torch.channels_last),
    )
    program = torch.export.export(layer, (maps,))
    assert [str(node.target) for node in program.graph.nodes if node.op == "call_function"] == ["aten.conv2d.default"]
    torch.testing.assert_close(layer(maps), torch.nn.Conv2d.forward(layer, maps), atol=1e-3, rtol=0)
