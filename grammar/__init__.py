"""The language as data: the text grammar, the Caffe schema and the overlays of its forks."""
