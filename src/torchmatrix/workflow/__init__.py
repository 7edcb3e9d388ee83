"""Holds what the commands do, from a request to its stored run."""
