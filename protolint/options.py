"""What a caller can ask of an analysis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from protolint.graph.model import Inputs, Layer
from protolint.layers.base import Shape

# Given a wired layer whose spec leaves some of its top shapes open (a data or Python layer),
# returns those shapes, or None if it cannot tell either.
ShapeProbe = Callable[[Layer], Sequence[Shape | None] | None]


@dataclass(frozen=True, slots=True)
class Options:
    inputs: Inputs = field(default_factory=dict)  # Shapes for the tops of source or custom layers.
    configured_inputs: Callable[[str], Inputs] | None = None  # More of them, by a net's path.
    dialect: str = "auto"  # "auto", "bvlc" or the name of one fork.
    proto: str | None = None  # The user's own caffe.proto.
    weights: Sequence[str] = ()  # Weight files to hold the net against.
    against: str | None = None  # The training net that a deploy net should match.
    from_scratch: bool = False  # Training is about to start, and no weights will be loaded.
    exact_paths: bool = False  # Never take a file beside the solver for the net that it names.
    probe: ShapeProbe | None = None
    unsaved: Mapping[Path, str] = field(default_factory=dict)  # An editor's, by absolute path.

    def inputs_for(self, path: str) -> Inputs:
        """The shapes for one net file, which may be the one that a solver names."""
        configured = self.configured_inputs(path) if self.configured_inputs else {}
        return {**configured, **self.inputs}
