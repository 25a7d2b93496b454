"""The scorecard: synthetic shots go through a machine, and what comes back is judged."""
