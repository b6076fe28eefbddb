"""The `adakit` program: the commands, in a process that is theirs to tune."""

import gc
import warnings

from adakit.cli import main
from adakit.runtime.allocator import reuse_freed_memory


def launch() -> None:
    reuse_freed_memory()
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Pillow's, well below the limit that is enforced
    # Torch and its kin leave very many lasting objects, which every full collection and the exit would walk again.
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    try:
        main()
    finally:
        gc.collect()  # closes any file that a plugin left open
        gc.freeze()


if __name__ == "__main__":
    launch()
