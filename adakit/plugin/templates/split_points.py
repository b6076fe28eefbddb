import adakit


def component(backbone: adakit.Backbone) -> dict[str, str]:
    """Names for module paths. `backbone.model.named_modules()` lists the paths."""
    return {"$name": "relu2"}
