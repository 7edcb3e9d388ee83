"""Gets things onto this machine: Pythons, locked packages and MNIST."""
