"""The one error that commands report in a line, without a traceback."""


class InputError(ValueError):
    """Raised for bad usage or input. The message names the file or key at fault, and how to fix it.

    Commands print the message without a traceback, and exit with code 2.
    """
