"""Failures that end a command with a message instead of a traceback."""


class ProtolintError(Exception):
    """The input is at fault. The message names the cause and the place."""

    exit_code = 1


class UsageError(ProtolintError):
    """Bad flags, bad configuration or an unreadable file."""

    exit_code = 2
