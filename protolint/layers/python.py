"""Layers written in Python."""

from protolint.layers.base import InPlace, Spec
from protolint.layers.dims import Shape


class Python(Spec):
    """Runs the class `layer` of the Python module `module`.

    The linter never imports that module, so the shapes of the tops are unknown unless they are
    declared.
    """

    type = "Python"
    blocks = ("python_param",)
    required = ("module", "layer")
    bottoms = tops = (0, None)
    in_place = InPlace.SAFE  # For all we know.

    def resolve(self) -> None:
        python = self.layer.python_param
        for field in self.required:
            if not getattr(python, field):
                raise self.missing(field, '"NAME"')
        self.module: str = python.module
        self.param_str: str = python.param_str

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape | None]:
        return [None] * len(self.layer.top)
