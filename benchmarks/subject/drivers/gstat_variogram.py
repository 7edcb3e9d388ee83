"""This script prints the k-means lag classes of a variogram of made-up soil samples."""

import numpy as np
from skgstat import Variogram

rng = np.random.default_rng(0)
places = rng.uniform(0, 100, size=(40, 2))
values = np.sin(places[:, 0] / 20) + np.cos(places[:, 1] / 25) + rng.normal(0, 0.1, 40)
variogram = Variogram(places, values, bin_func="kmeans", n_lags=6, fit_method=None)
for edge, semivariance in zip(variogram.bins, variogram.experimental, strict=True):
    print(f"lag {edge:.3f} semivariance {semivariance:.4f}")
