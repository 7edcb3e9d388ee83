"""This script prints a correlation table that has p-values above its diagonal."""

import numpy as np
import pandas as pd
import pingouin as pg

rng = np.random.default_rng(0)
data = pd.DataFrame(rng.normal(size=(30, 3)), columns=["sleep", "mood", "coffee"])
data["mood"] += 0.5 * data["sleep"]
print(pg.rcorr(data, stars=False).to_string())
