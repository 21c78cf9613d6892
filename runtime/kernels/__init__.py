"""The arithmetic of the hot layers, as functions of arrays. Spatial arrays are (H, W, N, C)."""
