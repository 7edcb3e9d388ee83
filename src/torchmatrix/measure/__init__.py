"""Takes samples: it holds the protocol, the probe, and the schedule of first runs and rounds."""
