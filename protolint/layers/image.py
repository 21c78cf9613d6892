"""What the forks' layers that work on images have in common."""

from protolint.layers.base import Spec
from protolint.layers.dims import Dim, Shape, four_axes


class ImageSpec(Spec):
    """A layer that reads its bottoms as (num, channels, height, width), padded with ones."""

    def assumed_rank(self, bottoms: list[Shape | None]) -> int:
        return 4

    def image(self, bottoms: list[Shape], index: int = 0) -> Shape:
        self.check_rank(bottoms, index, 0, 4)
        return four_axes(bottoms[index])

    def divide(self, bottom: Shape, axis: int, divisor: int, field: str) -> Dim:
        """The size of an axis of the first bottom over a divisor that `field` sets."""
        size = four_axes(bottom)[axis]
        if size is not None and size % divisor:
            message = f"axis {axis} of {self.describe(0, bottom)} must be a multiple of {divisor}"
            raise self.error("indivisible-size", message, field, bottoms=[0])
        return size and size // divisor
