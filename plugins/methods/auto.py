"""The default method: train several from one warm-up, and let the validators choose.

Each candidate is a tuple of methods. They assume different things of the target: that its classes are in the source's
proportions (adversarial, self_training), roughly even (entropy), mostly present (mcc), or nothing (min_entropy).
"""

CANDIDATES = {
    "classification": [("adversarial",), ("mcc", "neighbourhood"), ("entropy",), ("min_entropy",), ("self_training",)],
    "segmentation": [("adversarial",), ("self_training",)],
}
