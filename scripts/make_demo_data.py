"""Cut the demo's slice from Fashion-MNIST: `python scripts/make_demo_data.py FOLDER`.

FOLDER holds the four .gz files of https://github.com/zalandoresearch/fashion-mnist, as Debian's
package dataset-fashion-mnist does.
"""

import sys
from pathlib import Path

import numpy as np

from protolint.runtime.dataset.sources import read_array

SLICE = Path(__file__).parent.parent / "runtime" / "demo" / "fashion_mnist.npz"

folder = Path(sys.argv[1])
np.savez_compressed(
    SLICE,
    train_images=read_array(folder / "train-images-idx3-ubyte.gz")[:2000],
    train_labels=read_array(folder / "train-labels-idx1-ubyte.gz")[:2000],
    test_images=read_array(folder / "t10k-images-idx3-ubyte.gz")[:500],
    test_labels=read_array(folder / "t10k-labels-idx1-ubyte.gz")[:500],
)
