"""Holds what every layer uses: errors, text, files, locks and progress."""
