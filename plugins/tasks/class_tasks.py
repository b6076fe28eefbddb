"""What classification and segmentation share: outputs that are logits, and labels that are class indices."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from adakit import IGNORED, Scorer, Task, averaged
from adakit_plugins.tasks.doubts import doubt_about_ids


class ClassTask(Task):
    exported_names = ("logits", "labels")
    wanted = "a class index"

    def rows(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def given_target(self, label: Tensor, ignore_index: int | None) -> Tensor:
        label = label.squeeze(0)
        if label.ndim != 2 * self.is_dense:
            raise ValueError(f"a label of shape {tuple(label.shape)}, not {self.wanted}")
        whole = label.long()
        if label.is_floating_point() and (fractions := label[label != whole]).numel():
            raise ValueError(
                f"the label {fractions[0].item():g}, which is not a whole number. {self.name.capitalize()} needs "
                f"{self.wanted}, and ToTensor must not scale masks. To predict numbers, give task='regression'"
            )
        if ignore_index is not None:
            whole = whole.masked_fill(whole == ignore_index, IGNORED)
        if (strays := whole[(whole < IGNORED) | (whole >= self.outputs)]).numel():
            raise ValueError(
                f"the label {strays[0].item()}, outside the model's {self.outputs} outputs; see ignore_index"
            )
        return whole


def mean_cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """A plain mean would be NaN if everything is ignored, and would weigh the devices' labels unequally."""
    total = F.cross_entropy(logits, labels, ignore_index=IGNORED, reduction="sum", label_smoothing=smoothing)
    return total / averaged((labels != IGNORED).sum().float()).clamp_min(1e-3)


class ClassScorer(Scorer):
    """`pairs` counts the labels by `truth * len(names) + prediction`."""

    widest_gain = 100.0

    def __init__(self, metric: str, names: Sequence[str]) -> None:
        super().__init__(metric)
        self.names = names
        self.pairs: Counter[int] = Counter()

    def count(self, truth: Tensor, predicted: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the true and the predicted class of each pair that occurs, and how often it does."""
        pairs, counts = np.unique((truth * len(self.names) + predicted).cpu().numpy(), return_counts=True)
        self.pairs.update(dict(zip(pairs.tolist(), counts.tolist(), strict=True)))
        return *np.divmod(pairs, len(self.names)), counts

    def counted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `count` returns, for everything so far."""
        return *np.divmod(np.array(list(self.pairs), int), len(self.names)), np.array(list(self.pairs.values()))

    def accuracy(self) -> float:
        truth, predicted, counts = self.counted()
        return 100 * float(np.average(truth == predicted, weights=counts))

    def largest_share(self) -> float:
        """Of any one class among the labels, in percent."""
        truth, _, counts = self.counted()
        return 100 * float(np.bincount(truth, counts).max() / counts.sum())

    def merge(self, other: Scorer) -> Scorer:
        assert isinstance(other, ClassScorer)
        self.pairs += other.pairs
        return super().merge(other)

    def doubt(self) -> str | None:
        return doubt_about_ids(self.pairs, self.names)
