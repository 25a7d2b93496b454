"""The error for a run that could not be made, whatever its parameters."""

from retrodict.errors import InputError


class Outage(InputError):
    """A server, a queue or a disk has failed. It stops the study, and counts against no point."""
