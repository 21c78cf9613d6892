"""The small data sets that the generated data layers read."""

import cv2
import h5py
import lmdb
import numpy as np

from protolint.schema.binary import binary_class


def write_datasets(folder):
    datum = binary_class("Datum")(channels=3, height=12, width=10, data=bytes(360), label=0)
    with lmdb.open(str(folder / "lmdb")) as database, database.begin(write=True) as transaction:
        transaction.put(b"0", datum.SerializeToString())
    cv2.imwrite(str(folder / "image.png"), np.zeros((27, 28, 3), np.uint8))
    (folder / "images.txt").write_text("image.png 0\n")
    windows = "# 0\nimage.png\n3\n27\n28\n2\n1 0.9 1 1 8 8\n0 0.1 2 2 9 9\n"
    (folder / "windows.txt").write_text(windows)
    with h5py.File(folder / "rows.h5", "w") as file:
        file["rows"], file["targets"] = np.zeros((4, 2, 6, 7), "f"), np.zeros(4, "f")
    (folder / "hdf5.txt").write_text("rows.h5\n")
