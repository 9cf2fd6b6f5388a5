"""The one error that is the user's to fix."""


class InputError(ValueError):
    """Unusable input. The message is one line naming the file or value, and the cause."""
