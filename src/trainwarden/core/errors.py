"""The error that reaches a user as one line."""


class InputError(Exception):
    """Bad input. The message names the file or setting, the place and the cause."""
