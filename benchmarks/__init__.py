"""Side-by-side timings against Caffe, PyTorch and OpenCV: `python -m benchmarks --help`."""
