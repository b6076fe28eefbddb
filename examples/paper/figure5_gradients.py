"""Figure 5: each encoder loss and its gradient, against the discriminator's belief in the right domain.

Usage: python examples/paper/figure5_gradients.py OUT.svg [LOSS...]
"""

import sys

import torch
from matplotlib.figure import Figure

import adakit
from adakit.settings import Settings


def curves(name: str, beliefs: torch.Tensor) -> torch.Tensor:
    """A row for each belief: the loss, and the size of its gradient at the logit."""
    loss, rows = Settings().create("loss", name), []
    for belief in beliefs:
        logit = belief.logit().view(1, 1).requires_grad_()
        value = loss.encoder(adakit.Judgement(logit, -logit, torch.nn.Identity(), logit, -logit)) / 2
        rows.append([value.item(), torch.autograd.grad(value, logit)[0].abs().item()])
    return torch.tensor(rows)


def main(out: str, *names: str) -> None:
    beliefs, figure = torch.linspace(0.01, 0.99, 99), Figure((8, 3), layout="constrained")
    plots = figure.subplots(1, 2)
    for name in names or ("confusion", "minimax"):
        columns = curves(name, beliefs).T
        print(f"{name}: a gradient of {columns[1, -1]:.2f} against a discriminator that is 99% sure")
        for plot, column, title in zip(plots, columns, ("loss", "gradient at the logit"), strict=True):
            plot.plot(beliefs, column, label=name)
            plot.set(xlabel="the discriminator's belief in the right domain", ylabel=title)
    plots[0].legend()
    figure.savefig(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
