"""From a trained net to an ONNX file that has been held against the runtime."""
