import adakit


def component(evidence: adakit.Evidence, weight: float = 1.0) -> float:
    """The mean lead of the likeliest class over the next, in points. Parameters with defaults are options."""
    best, second = evidence.probabilities.topk(2).values.unbind(1)
    return weight * 100 * float((best - second).mean())
