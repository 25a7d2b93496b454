"""The default sampler against posteriordb's references, whose errors join ours."""

import numpy as np
import pytest
from problems import posteriordb

import retrodict as rd


@pytest.mark.usefixtures("shared_data")
@pytest.mark.parametrize("name", posteriordb.BUILDERS)
def test_means_and_quantiles_are_within_four_standard_errors(name):
    posterior = posteriordb.load(name)
    result = rd.sample(posterior.problem)
    errors = posteriordb.errors(name, posterior.reported(result.latent))
    assert result.converged
    assert np.abs(list(errors.values())).max() < 4
