"""Plans the rows and workloads that a matrix comes to on one host. It reads no disk or network."""
