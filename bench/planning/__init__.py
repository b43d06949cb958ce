"""From a command and a run folder to the jobs that are still missing."""
