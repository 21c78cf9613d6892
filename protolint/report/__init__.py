"""Renderers for diagnostics and graphs."""
