"""Optional dependencies, imported on demand."""

from importlib import import_module
from typing import Any

from protolint.errors import UsageError

# For each module, its extra and the packages in that.
_EXTRAS = {
    "cv2": ("images", "opencv-python-headless"),
    "h5py": ("hdf5", "h5py"),
    "mpi4py": ("mpi", "mpi4py"),
    "onnx": ("onnx", "onnx onnxruntime"),
    "onnxruntime": ("onnx", "onnx onnxruntime"),
    "plyvel": ("leveldb", "plyvel"),
}


def require(module: str, purpose: str) -> Any:
    """Import a module of an extra, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        extra, packages = _EXTRAS[module.partition(".")[0]]
        raise UsageError(
            f"{purpose} needs the `{extra}` extra ({error}); "
            f'run: pip install {packages} (or, in a clone of protolint: pip install ".[{extra}]")'
        ) from error
