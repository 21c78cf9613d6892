"""Caffe's files of arrays: weights, means and HDF5."""
