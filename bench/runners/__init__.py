"""The scheduler hands out jobs, and a runner carries them out: in this process, or as Ray Tune trials."""
