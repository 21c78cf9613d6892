"""pycaffe's `Classifier`: a net with the preprocessing of its one input."""

from collections.abc import Sequence

import numpy as np

from . import io
from .arrays import Array
from .formats.weights import FilePath
from .net import TEST, Net


class Classifier(Net):
    """Images are resized to `image_dims`, then cropped to the net's input."""

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        image_dims: Sequence[int] | None = None,
        mean: io.Values | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, TEST, pretrained_file)
        name = self.inputs[0]
        shape = self.blobs[name].shape
        self.crop_dims = shape[2:]
        self.image_dims = self.crop_dims if image_dims is None else image_dims
        self.transformer = transformer = io.Transformer({name: shape})
        transformer.set_transpose(name, (2, 0, 1))
        if channel_swap is not None:
            transformer.set_channel_swap(name, channel_swap)
        if mean is not None:
            transformer.set_mean(name, mean)
        transformer.set_raw_scale(name, 1 if raw_scale is None else raw_scale)
        transformer.set_input_scale(name, 1 if input_scale is None else input_scale)

    def predict(self, inputs: Sequence[io.Values], oversample: bool = True) -> Array:
        """Each image's scores: the mean over ten crops, or else those of its centre."""
        name = self.inputs[0]
        resized = [io.resize_image(image, self.image_dims) for image in inputs]
        crops = io.oversample(resized, self.crop_dims)
        chosen = crops if oversample else crops[4::10]
        batch = np.array([self.transformer.preprocess(name, crop) for crop in chosen])
        scores = self.forward_all(None, **{name: batch})[self.outputs[0]]
        if oversample:
            scores = scores.reshape(len(resized), 10, -1).mean(axis=1)
        return scores
