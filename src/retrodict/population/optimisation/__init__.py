"""Minima, peaks and derivatives of black boxes, and Laplace's approximation from them."""
