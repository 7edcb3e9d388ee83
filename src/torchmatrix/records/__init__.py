"""Defines what a run stores, and its folder. These models ignore fields that they do not know."""
