"""Built-in readers."""

from adakit import Register, hookimpl


@hookimpl
def adakit_datasets(register: Register) -> None:
    for name, priority, summary in (
        ("scenes", 90, "scenes:LIGHT, synthetic streets: overcast, sunny, evening or night"),
        ("torchvision", 90, "torchvision:NAME, a data set of torchvision"),
        ("npz", 80, "NumPy arrays of images, with labels or masks"),
        ("video", 80, "Frames of a video file (extra: opencv)"),
        ("recordings", 80, "Frames of a ROS 1 bag, a ROS 2 bag or an MCAP file (extra: ros)"),
        ("lists", 80, "List files and CSV"),
        ("robotcar", 70, "An Oxford RobotCar traversal, with places from position (extra: opencv)"),
        ("cityscapes", 70, "Cityscapes and ACDC"),
        ("kitti", 70, "KITTI road"),
        ("voc", 70, "Pascal VOC segmentation, also from CVAT"),
        ("supervisely", 70, "Supervisely's export as masks"),
        ("labelme", 60, "LabelMe shapes or flags"),
        ("coco", 50, "COCO JSON (extra: coco)"),
        ("yolo", 40, "YOLO polygons"),
        ("masks", 20, "Images with masks"),
        ("boxes", 10, "Refuses boxes, and outlines in formats that are not read"),
        ("folders", 0, "Class folders, or unlabelled images"),
    ):
        register(name, f"{__name__}.{name}:read", summary, priority=priority)
