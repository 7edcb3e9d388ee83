"""Taking the rounds in Slurm jobs."""
