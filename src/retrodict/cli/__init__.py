"""The `retrodict` command. Anything slow to import waits until a command needs it."""

from retrodict.cli.main import app

__all__ = ["app"]
