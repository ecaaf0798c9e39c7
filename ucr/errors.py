"""The one error that commands report in a line, without a traceback."""


class InputError(ValueError):
    """Bad usage or input. The message names the file or key, and the fix. Commands exit with code 2."""
