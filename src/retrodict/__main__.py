"""`python -m retrodict`."""

from retrodict.cli import app

app(prog_name="retrodict")
