"""Takes the rounds in Slurm jobs."""
