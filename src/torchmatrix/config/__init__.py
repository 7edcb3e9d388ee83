"""Turns a matrix file into rows, workloads and settings. Nothing here depends on the host."""
