"""The commands that need NumPy. `protolint.cli` loads each by name."""
