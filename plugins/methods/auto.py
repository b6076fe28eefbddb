"""The default method: the candidates that each task trains from one warm-up. Each is a tuple of methods."""

CANDIDATES = {
    "classification": [("anchored",)],
    "segmentation": [("self_training",)],
}
