"""Holds one module for each way to run a workload in this process. Each has `run(clock)`."""
