"""Users' own methods, tasks and metrics, and the hashes that tie their results to their code."""
