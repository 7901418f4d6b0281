"""The base class of the errors that a user can cause and mend."""


class FleetingError(ValueError):
    """A mistake in what the user gave or asked for, such as a damaged file or a setting that is out of range.

    The message names the cause and, where there is one, the cure. The command line and the dashboard show it as one
    line. Any other exception is a bug in fleeting, and shows its traceback.
    """
