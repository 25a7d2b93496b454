"""The report of a sampler's result."""
