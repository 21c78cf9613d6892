"""Layers that rescale their input by its own statistics."""

from protolint.layers.base import InPlace, ParamSlot, Spec
from protolint.layers.dims import Shape, four_axes


class LRN(Spec):
    """Local response normalisation: divides each value by the energy of its neighbours.

    Across channels it gives `x * (k + alpha/n * sum(x^2))^-beta` over n = `local_size` channels.
    Within a channel the window is n x n, the sum is divided by n^2, and `k` is taken as 1.
    """

    type = "LRN"
    blocks = ("lrn_param",)
    backward_reads_top = backward_reads_bottom = True

    def resolve(self) -> None:
        lrn = self.layer.lrn_param
        self.local_size = self.positive("local_size")
        self.across_channels: bool = lrn.norm_region == "ACROSS_CHANNELS"
        self.alpha: float = lrn.alpha
        self.beta: float = lrn.beta
        self.k: float = lrn.k if self.across_channels else 1.0
        if self.local_size % 2 == 0:
            size = self.local_size
            message = f"`local_size` must be odd, not {size}"
            help = f"use {size - 1} or {size + 1}"
            raise self.error("invalid-parameter", message, "local_size", help=help)

    def assumed_rank(self, bottoms: list[Shape | None]) -> int:
        return 4

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_rank(bottoms, 0, 4, 4)
        return bottoms


class BatchNorm(Spec):
    """Gives each channel zero mean and unit variance. A Scale layer adds the scale and shift.

    It uses the batch's statistics in TRAIN and its running averages in TEST, unless
    `use_global_stats` says otherwise. Its three blobs hold those averages and are not learned.
    """

    type = "BatchNorm"
    blocks = ("batch_norm_param",)
    in_place = InPlace.SAFE
    params = tuple(ParamSlot(role, None, learned=False) for role in ("mean", "variance", "factor"))

    def resolve(self) -> None:
        norm = self.layer.batch_norm_param
        self.use_global_stats: bool = (
            norm.use_global_stats if "use_global_stats" in norm else self.phase == "TEST"
        )
        self.moving_average_fraction: float = norm.moving_average_fraction
        self.eps: float = norm.eps

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_rank(bottoms, 0, 2, None)
        return bottoms

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        channels = bottoms[0][1:2]
        return [channels, channels, (1,)]


class MVN(Spec):
    """Gives each channel of each item (or each whole item) zero mean and unit variance.

    The top always has four axes: missing ones are added at the end, with size 1.
    """

    type = "MVN"
    blocks = ("mvn_param",)

    def resolve(self) -> None:
        mvn = self.layer.mvn_param
        self.normalize_variance: bool = mvn.normalize_variance
        self.across_channels: bool = mvn.across_channels
        self.eps: float = mvn.eps
        self.backward_reads_top = self.backward_reads_bottom = self.normalize_variance
        self.in_place = InPlace.WRONG_GRADIENT if self.normalize_variance else InPlace.SAFE

    def assumed_rank(self, bottoms: list[Shape | None]) -> int:
        return 4

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_rank(bottoms, 0, 0, 4)
        return [four_axes(bottoms[0])]
