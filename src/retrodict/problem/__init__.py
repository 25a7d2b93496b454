"""Priors, noise and the problem that joins them to a model. Importing this loads no JAX."""
