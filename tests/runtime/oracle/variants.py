"""The ways of running one case that must all give Caffe's results."""

import random
from contextlib import contextmanager
from unittest import mock

import protolint.runtime as caffe
from protolint.runtime import threads
from protolint.runtime.engine import plan
from protolint.runtime.kernels import channels
from protolint.runtime.layers import recurrent
from tests.runtime.oracle.play import play


def draw_variant(case, seed):
    choices = random.Random(f"variant {seed} of {case['name']}")
    variant = {
        "threads": choices.randint(1, 3),
        "convolution": choices.choice(["auto", "auto", "im2col"]),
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
        mock.patch.object(threads, "_WORTH_A_THREAD", 8),
        mock.patch.object(recurrent, "_PHASE", 1),
        mock.patch.object(channels, "BLOCK", 32),
    ):
        yield


def play_variant(case, variant):
    options = variant if case["solver"] else {**variant, "gradients": case["backward"]}
    if variant["threads"] == 1 or case["name"].startswith("large"):
        return play(caffe, case, watched=variant.get("keep"), **options)
    with everything_is_large():
        return play(caffe, case, watched=variant.get("keep"), **options)
