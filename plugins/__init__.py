"""adakit's built-in components. They are found through the `adakit` entry point, like anyone's."""

from adakit import Register, hookimpl
from adakit_plugins.readers import adakit_datasets as adakit_datasets
from adakit_plugins.tasks import adakit_tasks as adakit_tasks

_CLASSIFICATION, _SEGMENTATION = ("classification",), ("segmentation",)
# What a method or validator needs of a task's outputs.
_CLASSES, _VECTORS, _CLASS_VECTORS, _CLASS_MAPS = (
    ("classes",),
    ("vectors",),
    ("classes", "vectors"),
    ("classes", "maps"),
)


def _lazy(target: str) -> str:
    return f"{__name__}.{target}"


@hookimpl
def adakit_backbones(register: Register) -> None:
    register("alexnet", _lazy("backbones.alexnet:build"), "AlexNet, the paper's classifier", tasks=_CLASSIFICATION)
    register("fcn_vgg16", _lazy("backbones.fcn:build"), "FCN-8s on VGG16, the paper's segmenter", tasks=_SEGMENTATION)
    register("vgg16", _lazy("backbones.vgg:build"), "VGG16's convolutions, in AlexNet's place", tasks=_CLASSIFICATION)
    register("lenet", _lazy("backbones.lenet:build"), "LeNet for digits, trained from scratch", tasks=_CLASSIFICATION)
    register("timm", _lazy("backbones.timm_models:build"), "timm:MODEL, for any task", family=True)


@hookimpl
def adakit_split_points(register: Register) -> None:
    register("alexnet", _lazy("backbones.alexnet:SPLIT_POINTS"), "The paper's layers, layer1 to layer7")
    register("fcn_vgg16", _lazy("backbones.fcn:SPLIT_POINTS"), "pool1 to pool5, fc6, fc7")
    register("vgg16", _lazy("backbones.vgg:SPLIT_POINTS"), "Each block and hidden layer, layer1 to layer7")
    register("lenet", _lazy("backbones.lenet:SPLIT_POINTS"), "pool1, pool2, fc1")
    register("timm", _lazy("backbones.timm_models:split_points"), "Each stage or block, then trunk and neck")


@hookimpl
def adakit_losses(register: Register) -> None:
    register("confusion", _lazy("losses:Confusion"), "The paper's: inverted labels on both domains")
    register("minimax", _lazy("losses:Minimax"), "The negated discriminator loss")
    register("grl", _lazy("losses:Minimax"), "Gradient reversal, another name for minimax")
    register("uniform", _lazy("losses:Uniform"), "Tzeng's confusion: towards an undecided discriminator")
    register("least_squares", _lazy("losses:LeastSquares"), "Squared error, with inverted labels")


@hookimpl
def adakit_discriminators(register: Register) -> None:
    register("global", _lazy("discriminators:Global"), "A copy of the layers after the split, with one output")
    register("patch", _lazy("discriminators:Patch"), "One output for each location of a map or token grid")
    register("mlp", _lazy("discriminators:Mlp"), "A small perceptron on pooled features")


@hookimpl
def adakit_extras(register: Register) -> None:
    register("minibatch", _lazy("extras:Minibatch"), "Minibatch discrimination")
    register("noise", _lazy("extras:Noise"), "Annealed noise on the discriminator's input")
    register("label_smoothing", _lazy("extras:LabelSmoothing"), "Soft domain labels")
    register("spectral_norm", _lazy("extras:SpectralNorm"), "Spectral normalisation of the discriminator's weights")


@hookimpl
def adakit_methods(register: Register) -> None:
    register("auto", _lazy("methods.auto:CANDIDATES"), "The default methods of the task", candidates=True)
    register(
        "anchored", _lazy("methods.anchored:Anchored"), "Learn an estimate that assumes no class proportions",
        needs=_CLASS_VECTORS, source_free=True, uses_estimate=True, plain_target=_CLASSIFICATION,
    )  # fmt: skip
    register(
        "self_training", _lazy("methods.self_training:SelfTraining"), "Learn the target from a moving-average teacher",
        needs=_CLASSES, source_free=True, plain_target=_SEGMENTATION,
    )  # fmt: skip
    register(
        "teacher", _lazy("methods.teacher:Taught"), "Learn the labels of a stronger model that is adapted first",
        source_free=True, uses_teacher=True,
    )  # fmt: skip
    register("adversarial", _lazy("methods.adversarial:Adversarial"), "Confuse a domain discriminator, as in the paper")
    for name, target, needs, source_free, summary in (
        ("cdan", "conditional:Conditional", _CLASS_VECTORS, False, "An adversary that also sees the predictions"),
        ("mdd", "disparity:MarginDisparity", _CLASS_VECTORS, False, "Margin disparity between two heads"),
        ("output_adversarial", "outputs:OutputAdversarial", _CLASS_MAPS, False, "An adversary on the output maps"),
        ("mmd", "moments:MaximumMeanDiscrepancy", _VECTORS, False, "Match the features' kernel means"),
        ("coral", "moments:Coral", _VECTORS, False, "Match the features' covariances"),
        ("mcc", "confidence:MinimumClassConfusion", _CLASS_VECTORS, True, "Minimum class confusion on the target"),
        ("entropy", "confidence:Entropy", _CLASSES, True, "Information maximisation on the target"),
        ("min_entropy", "confidence:MinimumEntropy", _CLASSES, True, "Entropy minimisation on the target"),
        ("neighbourhood", "neighbourhood:Neighbourhood", _CLASS_VECTORS, True, "Alike target images get one class"),
        ("adabn", "adabn:AdaptiveBatchNorm", (), True, "BatchNorm statistics from the target"),
    ):
        register(name, _lazy(f"methods.{target}"), summary, needs=needs, source_free=source_free)


@hookimpl
def adakit_validators(register: Register) -> None:
    register("estimate", _lazy("validators:estimate"), "Agreement with the estimated classes, allowing for chance")
    register("source", _lazy("validators:source_score"), "The score on held-out source images")
    for name, summary in (
        ("neighbours", "How far alike target images get alike classes"),
        ("reverse", "How well the predicted classes describe the source's"),
        ("variety", "How many classes are in use, up to the source's number"),
        ("collapse", "A veto on a model that has stopped predicting most classes"),
        ("caution", "Caution, where the evidence is weak or the source suffers"),
        ("clusters", "How well the predictions match clusters of the features"),
        ("information", "Confident and varied predictions"),
        ("consistency", "The same predictions under augmentation"),
    ):
        register(name, _lazy(f"validators:{name}"), summary, needs=_CLASSES)


@hookimpl
def adakit_augmentations(register: Register) -> None:
    register("none", _lazy("augmentations:none"), "The images as they are")
    register("plain", _lazy("augmentations:Plain"), "Random crops, and flips for segmentation")
    register("appearance", _lazy("augmentations:Appearance"), "plain, and gamma, gain, tint, saturation, blur, noise")
    register("fourier", _lazy("augmentations:Fourier"), "plain, and the target's low frequencies", uses_target=True)
    register("invariant", _lazy("augmentations:Invariant"), "plain, and the illumination-invariant colour transform")


@hookimpl
def adakit_callbacks(register: Register) -> None:
    register("tensorboard", _lazy("tensorboard:TensorBoard"), "Curves in RUN/tensorboard (extra: tensorboard)")


@hookimpl
def adakit_engines(register: Register) -> None:
    register("torch", _lazy("engines.in_torch:Torch"), "Torch in fp32, with layers folded and fused")
    register("torch-bf16", _lazy("engines.in_torch:TorchBf16"), "The same in bf16")
    register("onnxruntime", _lazy("engines.converted:OnnxRuntime"), "ONNX Runtime in fp32, on the CPU")
    register("openvino", _lazy("engines.converted:OpenVino"), "OpenVINO, in bf16 if the CPU has it (extra: openvino)")
