"""`rd.ABCSubSim`: inference from simulations and a discrepancy, with no likelihood."""
