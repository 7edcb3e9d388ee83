"""Whether two rows compute the same, from their watched runs. `checks/results.py` uses these."""
