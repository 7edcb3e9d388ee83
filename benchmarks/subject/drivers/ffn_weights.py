"""This script prints the Sharpe ratios of three made-up assets."""

import ffn
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
days = pd.date_range("2020-01-01", periods=250, freq="B")
steps = rng.normal(0.001, [0.005, 0.01, 0.03], size=(250, 3))
prices = pd.DataFrame(100 * np.exp(steps.cumsum(axis=0)), days, ["bonds", "stocks", "oil"])
returns = ffn.to_returns(prices).dropna()
for name, ratio in ffn.calc_sharpe(returns, nperiods=252).items():
    print(f"{name} sharpe {ratio:.4f}")
