"""Holds all that runs in an environment, on Python 3.8+, its standard library and the framework."""
