"""Chooses an engine for a network, and checks it against torch before its outputs are used."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from adakit.engines.contract import Engine, Forecast, Forward, Workload
from adakit.errors import InputError
from adakit.model.operations import count_operations
from adakit.plugin.registry import registry
from adakit.runtime.guest import as_guest

log = logging.getLogger("adakit")
AUTO, PLAIN = "auto", "plain"
_AS_IT_IS = Forecast(setup_seconds=0.0, speedup=1.0)
# Operations a second in plain torch. They need only be right within a factor of two, to weigh a setup against them.
_RATE_OF_A_CORE, _RATE_OF_AN_ACCELERATOR = 7e10, 1e13
# The length of the error over that of the output. bf16 gives up to 0.03 on deep networks; a wrong graph gives about 1.
_TOLERANCE, _REDUCED_TOLERANCE = 1e-3, 0.06
_CHECKED_IMAGES = 2  # a second one shows an engine that mixes up the rows
_Offers = dict[str, tuple[Engine, Forecast]]


class _Flattened(nn.Module):
    def __init__(self, network: nn.Module, tensors: Callable[[Any], Sequence[Tensor]]) -> None:
        super().__init__()
        self.network, self.tensors = network, tensors

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.tensors(self.network(batch)))


class Runner:
    """Runs a network in evaluation mode whose weights no longer change. `tensors` picks what is wanted of its output.

    `engine` is a plugin's name, "auto", or "plain" for the network as it is.
    """

    def __init__(
        self,
        network: nn.Module,
        tensors: Callable[[Any], Sequence[Tensor]],
        example: Tensor,
        engine: str,
        full_precision: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.plain = _Flattened(network, tensors).eval()
        operations = count_operations(self.plain, example[:1])
        share = operations.convolutions / operations.total
        self.work = Workload(self.plain, example, operations.total, share, full_precision)
        self._is_named, self._options = engine != AUTO, options or {}
        self._offers: _Offers = {}
        if engine != PLAIN:
            self._offers = self._offer(engine) if self._is_named else self._all_offers()
        self._images, self._in_use = 0, PLAIN
        self._forward: Forward = self.plain
        self.expect(0)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for another process, sets its engine up again."""
        return vars(self) | {"_forward": self.plain, "_in_use": PLAIN}

    def expect(self, images: int) -> None:
        """Chooses the engine that would be done with so many images soonest."""
        self._images = images
        forecasts = {name: forecast for name, (_, forecast) in self._offers.items()}
        if not (self._is_named and forecasts):
            forecasts = {PLAIN: _AS_IT_IS} | forecasts
        self.engine = min(forecasts, key=lambda name: self._seconds(name, forecasts[name]))
        self.reduced = forecasts[self.engine].reduced

    @torch.no_grad()
    def __call__(self, batch: Tensor) -> list[Tensor]:
        if self.engine == PLAIN:
            self._forward, self._in_use = self.plain, PLAIN
        if self.engine != self._in_use:
            try:
                return self._start(batch)
            except Exception as error:
                reason = str(error).strip().partition("\n")[0]
                level = logging.WARNING if self._is_named else logging.DEBUG
                log.log(level, "The engine %s cannot run this model, and is not used: %s", self.engine, reason)
                del self._offers[self.engine]
                self.expect(self._images)
                return self(batch)
        return [output.float() if output.is_floating_point() else output for output in self._forward(batch)]

    def _start(self, batch: Tensor) -> list[Tensor]:
        with as_guest(), torch.no_grad():  # an engine imports libraries, and may draw numbers
            forward = self._offers[self.engine][0].prepare(self.work)
        expected = self.plain(batch[:_CHECKED_IMAGES])
        outputs = [found.to(wanted) for found, wanted in zip(forward(batch), expected, strict=True)]
        for found, wanted in zip(outputs, expected, strict=True):
            require_close(found[:_CHECKED_IMAGES], wanted, self.reduced)
        self._forward, self._in_use = forward, self.engine
        return outputs

    def _seconds(self, name: str, forecast: Forecast) -> float:
        on_cpu = self.work.device.type == "cpu"
        rate = _RATE_OF_A_CORE * torch.get_num_threads() if on_cpu else _RATE_OF_AN_ACCELERATOR
        plain_seconds = self.work.operations / rate
        setup = 0 if name in (self._in_use, PLAIN) else forecast.setup_seconds + _CHECKED_IMAGES * plain_seconds
        return setup + self._images * plain_seconds / forecast.speedup

    def _offer(self, name: str) -> _Offers:
        engine = registry().find("engine", name).bind(self._options)()
        forecast = engine.forecast(self.work)
        if forecast.reduced and self.work.full_precision:
            raise InputError(f"The engine {name} computes in less than fp32, which --precision fp32 rules out.")
        return {name: (engine, forecast)}

    def _all_offers(self) -> _Offers:
        offers: _Offers = {}
        for plugin in registry().of_kind("engine"):
            try:
                offers |= self._offer(plugin.name)
            except Exception as error:  # one that nobody asked for must not stop the work
                log.debug("The engine %s is not used: %s", plugin.name, error)
        return offers


def require_close(found: Tensor, wanted: Tensor, reduced: bool) -> None:
    if found.shape != wanted.shape:
        raise ValueError(f"its output has the shape {tuple(found.shape)}, not {tuple(wanted.shape)}")
    error = float((found.float() - wanted).norm() / wanted.float().norm().clamp_min(1e-12))
    if not error <= (_REDUCED_TOLERANCE if reduced else _TOLERANCE):
        raise ValueError(f"its output differs from torch's by {error:.1%}")
