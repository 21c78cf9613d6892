"""The ways of running one case that must all give Caffe's results."""

import random
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import numpy as np

import protolint.runtime as caffe
from protolint.runtime import threads
from protolint.runtime.engine import plan
from protolint.runtime.engine.recordings import Recordings
from protolint.runtime.kernels import channels
from protolint.runtime.layers import recurrent
from tests.runtime.oracle.play import Values, play


def draw_variant(case, seed):
    choices = random.Random(f"variant {seed} of {case['name']}")
    variant = {
        "threads": choices.randint(1, 3),
        "convolution": choices.choice(["auto", "auto", "im2col"]),
        "rehearsed": seed % 2 == 1,
    }
    if choices.random() < 0.5:
        # Fewer kept blobs let layers fuse, and write over one another's results.
        kept = {name for name in case["watched"] if choices.random() < 0.15}
        kept.update(case["watched"][-1:], case["seeded"], (case["pause"] or [])[:1])
        variant["keep"] = [] if case["solver"] else sorted(kept)
    return variant


@contextmanager
def everything_is_large():
    """Make small nets take the threaded and blocked paths of large ones."""
    with (
        mock.patch.object(plan, "WORTH_SPLITTING", 0),
        mock.patch.object(plan, "LARGEST", 16),
        mock.patch.object(plan, "EVEN_ENOUGH", 0.6),
        mock.patch.object(threads, "_WORTH_A_THREAD", 8),
        mock.patch.object(recurrent, "_FEWEST_STREAMS", 1),
        mock.patch.object(channels, "BLOCK", 32),
    ):
        yield


@contextmanager
def strict_tapes():
    """Every recording must be complete, and every repeat finds NaN in its scratch memory."""
    record, repeat = Recordings.record, Recordings.repeat

    def record_all(self, *arguments):
        record(self, *arguments)
        assert self._recordings[-1] or not self._expects_repeats

    def repeat_on_nan(self, *arguments):
        for arena in self._in_use:
            for slab, start, end in arena._holes:
                np.asarray(arena._slabs[slab][start : min(end, start + 2**20)]).fill(255)
        return repeat(self, *arguments)

    with (
        mock.patch.object(Recordings, "record", record_all),
        mock.patch.object(Recordings, "repeat", repeat_on_nan),
    ):
        yield


def rehearsing(case):
    """A `caffe` whose nets have run on other values, so that the case's first pass is a repeat."""

    def make_net(*arguments, **options):
        net, values = caffe.Net(*arguments, **options), Values(case["seed"] + 1)
        values.set_weights(net, case)
        values.set_inputs(net, case, case["passes"][0])
        net.forward()
        if case["backward"]:
            for name in case["seeded"]:
                net.blobs[name].diff[...] = 1
            net.backward()
            net.clear_param_diffs()
        for layer in net.layers:
            if isinstance(layer, recurrent.Recurrent):
                layer.setup()  # Forgets the hidden state.
        return net

    return SimpleNamespace(Net=make_net, get_solver=caffe.get_solver)


def play_variant(case, variant):
    options = dict(variant) if case["solver"] else {**variant, "gradients": case["backward"]}
    module = rehearsing(case) if options.pop("rehearsed") else caffe
    is_plain = variant["threads"] == 1 or case["name"].startswith("large")
    with strict_tapes(), nullcontext() if is_plain else everything_is_large():
        return play(module, case, watched=variant.get("keep"), **options)
