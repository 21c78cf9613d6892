"""Optional dependencies, imported on demand."""

from importlib import import_module
from typing import Any

from protolint.errors import UsageError

_EXTRAS = {
    "cv2": "images",
    "h5py": "hdf5",
    "mpi4py": "mpi",
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "plyvel": "leveldb",
}


def require(module: str, purpose: str) -> Any:
    """Import a module of an extra, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        extra = _EXTRAS[module.partition(".")[0]]
        raise UsageError(
            f"{purpose} needs the `{extra}` extra ({error}); "
            f'in your clone of protolint, run: pip install ".[{extra}]"'
        ) from error
