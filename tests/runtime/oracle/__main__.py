"""Compare the runtime with the real Caffe under $CAFFE_PREFIX, on generated layers and nets.

python -m tests.runtime.oracle --count 100 [FAMILY...]
python -m tests.runtime.oracle --record
"""

import argparse
import sys
import traceback
from collections import Counter

from tests.runtime.oracle import recording
from tests.runtime.oracle.cases import FAMILIES, draw_case
from tests.runtime.oracle.compare import ask_caffe, differences, scales
from tests.runtime.oracle.variants import draw_variant, play_variant

RECORDED = {
    "net": 16,
    "training": 10,
    "large": 4,
    "Convolution": 16,
    "Deconvolution": 12,
    "Pooling": 16,
}
RECORDED_OF_OTHERS = 6


def record():
    counts = {family: RECORDED.get(family, RECORDED_OF_OTHERS) for family in FAMILIES}
    cases = [draw_case(family, seed) for family in FAMILIES for seed in range(counts[family])]
    answers = zip(cases, ask_caffe(cases), strict=True)
    recording.save((case, answer) for case, answer in answers if isinstance(answer, dict))


def faults(case, expected, variants):
    for seed in range(variants):
        variant = draw_variant(case, seed)
        try:
            found = differences(play_variant(case, variant), expected, scales(expected))
        except Exception:
            found = traceback.format_exc(-3).splitlines()
        if found:
            return [str(variant), str(case["passes"][:2]), *found[:12]]
    return []


def compare(families, seeds, variants):
    tally = Counter()
    cases = [draw_case(family, seed) for family in families for seed in seeds]
    for case, answer in zip(cases, ask_caffe(cases), strict=True):
        if isinstance(answer, str):
            tally[f"left out, as Caffe's result is {answer}"] += 1
        elif found := faults(case, answer, variants):
            tally["DIFFERENT"] += 1
            print(f"== {case['name']} ({case['phase']})", *found, case["net"], sep="\n")
        else:
            tally["equal"] += 1
    print(*(f"{count} {outcome}" for outcome, count in tally.most_common()), sep="\n")
    return tally["DIFFERENT"] > 0


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument(
    "families", nargs="*", metavar="FAMILY", help="a layer type, net, training or large"
)
parser.add_argument("--count", type=int, default=20, help="cases of each family")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--variants", type=int, default=3, help="ways in which to run each case")
parser.add_argument("--record", action="store_true", help="rewrite the tests' recording")
args = parser.parse_args()
if args.record:
    record()
else:
    seeds = range(args.first, args.first + args.count)
    sys.exit(compare(args.families or FAMILIES, seeds, args.variants))
