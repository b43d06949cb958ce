"""One file for each verb. Each has the function that `bench.api` calls, and the one that the command line does."""
