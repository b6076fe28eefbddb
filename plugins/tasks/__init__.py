"""The built-in tasks."""

from adakit import Register, hookimpl


@hookimpl
def adakit_tasks(register: Register) -> None:
    register(
        "classification",
        f"{__name__}.classification:Classification",
        "One class an image",
        labelling=f"{__name__}.class_labels:ClassLabelling",
        provides=("classes", "vectors"),
        metrics={"accuracy": "accuracy"},
        methods=[("anchored",)],
    )
    register(
        "segmentation",
        f"{__name__}.segmentation:Segmentation",
        "One class a pixel",
        labelling=f"{__name__}.mask_labels:MaskLabelling",
        provides=("classes", "maps"),
        metrics={
            "miou": "mIoU",
            "pixel_accuracy": "pixel accuracy",
            "mean_average_precision": "free-space mean AP",
            "per_class_iou": "IoU",
        },
        minor_metrics=("pixel_accuracy",),
        methods=[("self_training",)],
    )
    register(
        "regression",
        f"{__name__}.regression:Regression",
        "One or more numbers an image",
        labelling=f"{__name__}.number_labels:NumberLabelling",
        provides=("vectors",),
        built_as="classification",
        metrics={"r2": "R²", "per_column_r2": "R²"},
        methods=[("adversarial",)],
    )
