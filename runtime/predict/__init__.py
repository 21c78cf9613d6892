"""What `protolint predict` reads, runs and shows."""
