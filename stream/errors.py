"""The one error that is the user's to fix."""


class InputError(ValueError):
    """A file, stream or argument cannot be used. The message names the cause and the fix."""
