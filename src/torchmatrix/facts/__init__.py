"""Holds what is known from outside: published builds, error texts, and this machine."""
