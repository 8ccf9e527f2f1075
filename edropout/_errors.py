"""The error for faults that the user can mend."""


class InputError(ValueError):
    """A file, folder or setting is unusable. The message names the cause and the remedy.

    It is a `ValueError`. The command line prints it without a traceback.
    """
