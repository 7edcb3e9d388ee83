"""This script rebuilds a network from four made-up time series and prints its weights."""

import numpy as np
from netrd.reconstruction import PartialCorrelationMatrix

series = np.random.default_rng(0).normal(size=(4, 200)).cumsum(axis=0)
method = PartialCorrelationMatrix()
method.fit(series, cutoffs=[(0.2, 1)])
for row in method.results["weights_matrix"]:
    print(" ".join(f"{weight:.4f}" for weight in row))
