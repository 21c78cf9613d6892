"""The layer whose tops the user fills."""

import numpy as np

from .base import Array, Context, Layer


class Input(Layer):
    type = "Input"
    is_data = True

    def setup(self) -> None:
        self.user_tops = range(len(self.node.tops))

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [np.broadcast_to(np.float32(0), shape) for shape in self.top_shapes]
