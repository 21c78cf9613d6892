"""Executes a Graph with NumPy."""
