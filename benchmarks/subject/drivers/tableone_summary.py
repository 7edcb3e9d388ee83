"""This script prints a summary table of two made-up study arms, with p-values."""

import numpy as np
import pandas as pd
from tableone import TableOne

rng = np.random.default_rng(0)
data = pd.DataFrame(
    {
        "arm": np.repeat(["control", "treated"], 100),
        "age": np.concatenate([rng.normal(60, 9, 100), rng.normal(63, 9, 100)]),
        "smoker": rng.choice(["no", "yes"], 200),
    }
)
table = TableOne(data, ["age", "smoker"], categorical=["smoker"], groupby="arm", pval=True)
print(table.tabulate(tablefmt="github"))
