"""Writes a summary in each format. Text from users and their programs stays text in all of them."""
