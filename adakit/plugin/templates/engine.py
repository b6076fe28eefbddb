import copy

import torch

import adakit


class Component(adakit.Engine):
    """Runs a channels-last copy of the network. Parameters with defaults are options, for --set."""

    def forecast(self, work: adakit.Workload) -> adakit.Forecast:
        """Measure these figures: with them, adakit decides whether to use the engine when none is named."""
        return adakit.Forecast(setup_seconds=0.1, speedup=1.0)

    def prepare(self, work: adakit.Workload) -> adakit.Forward:
        network = copy.deepcopy(work.network)
        return lambda batch: network(batch.contiguous(memory_format=torch.channels_last))
