"""A net's layers, wired and shaped for one state."""
