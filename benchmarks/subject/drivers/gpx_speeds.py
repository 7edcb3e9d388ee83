"""This script groups the speeds of a made-up run into five levels and prints each level."""

import numpy as np
from gpxplotter.common import cluster_velocities
from sklearn.utils import check_random_state

# The project passes no seed to KMeans, which therefore draws from the global generator.
check_random_state(None).seed(0)
speeds = np.random.default_rng(0).gamma(4.0, 0.8, 400)
levels = cluster_velocities(speeds, n_clusters=5)
for level in range(5):
    members = speeds[levels == level]
    print(f"level {level}: {len(members)} points, mean speed {members.mean():.3f}")
