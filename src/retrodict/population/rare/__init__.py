"""`rd.failure_probability`: Subset Simulation, followed by importance sampling."""
