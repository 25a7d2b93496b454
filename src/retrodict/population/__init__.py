"""Methods that need no gradients. They propose batches of points, and the driver runs them."""
