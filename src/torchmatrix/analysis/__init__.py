"""Turns stored samples into verdicts."""
