"""Holds the built-in workloads. Each module has a generator `steps(params, device)`."""
