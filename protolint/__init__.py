"""A linter and shape analyzer for Caffe `.prototxt` files. Training is in `protolint.runtime`."""

from protolint.api import analyze, check
from protolint.diagnostics import Diagnostic
from protolint.errors import ProtolintError
from protolint.findings import Severity
from protolint.graph.model import Graph

__all__ = ["Diagnostic", "Graph", "ProtolintError", "Severity", "analyze", "check"]
__version__ = "1.0.0"
