"""The tree as typed messages with defaults, and Caffe's binary files."""
