"""Layers that map each value on its own, and Softmax."""

from protolint.layers import activation as specs
from protolint.layers.addons import ReLU6
from protolint.layers.base import Spec

from ...layers.activation import log_of_base
from ..builder import FLOAT, Tensor
from .base import Site, affine, form

_OPERATORS = {"AbsVal": "Abs", "BNLL": "Softplus", "Sigmoid": "Sigmoid", "TanH": "Tanh"}


@form(specs.AbsVal, specs.BNLL, specs.Sigmoid, specs.TanH)
def plain(spec: Spec, site: Site) -> Tensor:
    return site.x.op(_OPERATORS[spec.type])


@form(specs.ReLU)
def relu(spec: specs.ReLU, site: Site) -> Tensor:
    slope = float(spec.negative_slope)
    return site.x.op("LeakyRelu", alpha=slope) if slope else site.x.op("Relu")


@form(specs.PReLU)
def prelu(spec: specs.PReLU, site: Site) -> Tensor:
    return site.x.op("PRelu", site.by_channel(site.params[0]))


@form(specs.ELU)
def elu(spec: specs.ELU, site: Site) -> Tensor:
    return site.x.op("Elu", alpha=float(spec.alpha))


@form(specs.Swish)
def swish(spec: specs.Swish, site: Site) -> Tensor:
    return site.x * affine(site.x, spec.beta).op("Sigmoid")


@form(specs.Clip)
def clip(spec: specs.Clip, site: Site) -> Tensor:
    # If the limits cross, the lower one wins in Caffe and the upper one in ONNX.
    return site.x.op("Clip", float(spec.min), float(max(spec.min, spec.max)))


@form(ReLU6)
def relu6(spec: ReLU6, site: Site) -> Tensor:
    return site.x.op("Clip", 0.0, 6.0)


@form(specs.Threshold)
def threshold(spec: specs.Threshold, site: Site) -> Tensor:
    return site.x.op("Greater", float(spec.threshold)).op("Cast", to=FLOAT)


@form(specs.Power)
def power(spec: specs.Power, site: Site) -> Tensor:
    y = affine(site.x, spec.scale, spec.shift)
    return y if spec.power == 1 else y.op("Pow", float(spec.power))


@form(specs.Exp, specs.Log)
def with_base(spec: specs.WithBase, site: Site) -> Tensor:
    factor = log_of_base(spec)
    if isinstance(spec, specs.Exp):
        return affine(site.x, spec.scale * factor, spec.shift * factor).op("Exp")
    return affine(affine(site.x, spec.scale, spec.shift).op("Log"), 1 / factor)


@form(specs.Dropout)
def dropout(spec: specs.Dropout, site: Site) -> Tensor:
    fields = spec.layer.dropout_param
    if spec.active or getattr(fields, "sample_weights_test", False):
        raise site.refusal("while it drops values at random")
    return affine(site.x, 1 if getattr(fields, "scale_train", True) else 1 - spec.ratio)


@form(specs.Softmax)
def softmax(spec: specs.Softmax, site: Site) -> Tensor:
    return site.x.op("Softmax", axis=spec.axis % site.rank)
