"""Runners carry out a scheduler's jobs: in this process, or as Ray Tune trials."""
