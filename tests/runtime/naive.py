"""Layers as the plainest loops, for what the Caffe 1.0 binary cannot run."""

import itertools
import math

import numpy as np


def convolution(x, weights, bias, stride, pad, dilation, group):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    outputs, inputs, kernel, _ = weights.shape
    reach = dilation * (kernel - 1) + 1
    y = np.zeros((len(x), outputs, *((side - reach) // stride + 1 for side in padded.shape[2:])))
    for out, row, column in np.ndindex(y.shape[1:]):
        first = out // (outputs // group) * inputs
        window = padded[:, first : first + inputs, row * stride :, column * stride :]
        window = window[:, :, :reach:dilation, :reach:dilation]
        y[:, out, row, column] = (window * weights[out]).sum((1, 2, 3)) + bias[out]
    return y


def floor_pooling(x, method, kernel, stride, pad):
    border = [(0, 0), (0, 0), (pad, pad), (pad, pad)]
    padded = np.pad(x, border, constant_values=-np.inf if method == "MAX" else 0)
    y = np.zeros((*x.shape[:2], *((side - kernel) // stride + 1 for side in padded.shape[2:])))
    for n, c, row, column in np.ndindex(y.shape):
        window = padded[n, c, row * stride :, column * stride :][:kernel, :kernel]
        y[n, c, row, column] = window.max() if method == "MAX" else window.mean()
    return y


def interp(x, height, width):
    def neighbours(index, size, new_size):
        position = index * (size - 1) / max(new_size - 1, 1)
        low = int(position)
        return [(low, 1 - (position - low)), (min(low + 1, size - 1), position - low)]

    y = np.zeros((*x.shape[:2], height, width))
    for row, column in np.ndindex(height, width):
        rows, columns = neighbours(row, x.shape[2], height), neighbours(column, x.shape[3], width)
        for (i, a), (j, b) in itertools.product(rows, columns):
            y[:, :, row, column] += a * b * x[:, :, i, j]
    return y


def reorg(x, stride, reverse):
    """Darknet's index arithmetic, which is not a plain space-to-depth."""
    _, channels, height, width = x.shape
    source, y = x.reshape(len(x), -1), np.zeros((len(x), x[0].size))
    few = channels // stride**2
    for flat, (c, h, w) in enumerate(np.ndindex(channels, height, width)):
        row, column = h * stride + c // few // stride, w * stride + c // few % stride
        other = ((c % few) * height * stride + row) * width * stride + column
        if reverse:
            y[:, other] = source[:, flat]
        else:
            y[:, flat] = source[:, other]
    return y


def c_round(value):
    return int(math.copysign(math.floor(abs(value) + 0.5), value))


def roi_pooling(x, rois, bins, scale):
    def span(start, end, index, count):
        size = np.float32(max(end - start + 1, 1)) / np.float32(count)
        low, high = math.floor(index * size), math.ceil((index + 1) * size)
        return slice(max(start + low, 0), max(start + high, 0))

    y = np.zeros((len(rois), x.shape[1], *bins))
    for r, row, column in np.ndindex(len(rois), *bins):
        left, top, right, bottom = (c_round(value * scale) for value in rois[r, 1:])
        rows, columns = span(top, bottom, row, bins[0]), span(left, right, column, bins[1])
        window = x[int(rois[r, 0]), :, rows, columns]
        y[r, :, row, column] = window.max((1, 2)) if window.size else 0
    return y


def psroi_pooling(x, rois, outputs, group, scale):
    def span(first, last, index):
        start, end = np.float32(c_round(first) * scale), np.float32((c_round(last) + 1) * scale)
        size = max(end - start, np.float32(0.1)) / group
        low, high = math.floor(index * size + start), math.ceil((index + 1) * size + start)
        return slice(max(low, 0), max(high, 0))

    y = np.zeros((len(rois), outputs, group, group))
    for r, c, row, column in np.ndindex(y.shape):
        image, left, top, right, bottom = rois[r]
        plane = x[int(image), (c * group + row) * group + column]
        window = plane[span(top, bottom, row), span(left, right, column)]
        y[r, c, row, column] = window.mean() if window.size else 0
    return y


def suppress(boxes, scores, confidence, threshold, eta, top_k):
    """The indices that greedy non-maximum suppression keeps."""

    def overlap(a, b):
        width, height = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
        if width <= 0 or height <= 0:
            return 0
        return width * height / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - width * height)

    kept = []
    for index in sorted(np.flatnonzero(scores > confidence), key=lambda i: -scores[i])[:top_k]:
        if all(overlap(boxes[index], boxes[other]) <= threshold for other in kept):
            kept.append(index)
            threshold *= eta if threshold > 0.5 else 1
    return kept
