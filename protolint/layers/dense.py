"""Layers whose weights are one matrix."""

from protolint.layers.base import Spec
from protolint.layers.dims import MAX_AXES, Dim, Shape, count, show_product


class InnerProduct(Spec):
    """A fully connected layer with `num_output` units.

    The axes from `axis` on are flattened into the input vector, and those before it are kept.
    The weights are (num_output, inputs), or (inputs, num_output) with `transpose`.
    """

    type = "InnerProduct"
    blocks = ("inner_product_param",)
    required = ("num_output",)
    backward_reads_bottom = True

    def resolve(self) -> None:
        product = self.layer.inner_product_param
        self.num_output = self.positive("num_output")
        self.axis: int = product.axis
        self.transpose: bool = product.transpose
        self.bias_term: bool = product.bias_term
        self.params = self.weight_and_bias(self.bias_term)

    def assumed_rank(self, bottoms: list[Shape | None]) -> int | None:
        return self.axis + 1 if 0 <= self.axis < MAX_AXES else None

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        axis = self.canonical_axis(self.axis, bottoms[0])
        return [(*bottoms[0][:axis], self.num_output)]

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        inputs = count(bottoms[0][self.axis :])
        weight = (inputs, self.num_output) if self.transpose else (self.num_output, inputs)
        return [weight, (self.num_output,)] if self.bias_term else [weight]

    def multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> Dim:
        return count((*bottoms[0], self.num_output))

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        inputs = show_product(bottoms[0][self.axis :])
        return {self.axis % len(bottoms[0]): f"num_output (from {inputs} inputs)"}


class Embed(Spec):
    """Looks each index up in a learned table of `input_dim` rows and `num_output` columns.

    The top has the bottom's shape with `num_output` added as a last axis.
    """

    type = "Embed"
    blocks = ("embed_param",)
    required = ("num_output", "input_dim")
    backward_reads_bottom = True
    no_gradient = (0,)

    def resolve(self) -> None:
        self.num_output = self.positive("num_output")
        self.input_dim = self.positive("input_dim")
        self.bias_term: bool = self.layer.embed_param.bias_term
        self.params = self.weight_and_bias(self.bias_term)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [(*bottoms[0], self.num_output)]

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        weight = (self.input_dim, self.num_output)
        return [weight, (self.num_output,)] if self.bias_term else [weight]

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        return {len(bottoms[0]): "num_output"}
