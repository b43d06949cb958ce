class TaskError(ValueError):
    """A task file or a data file cannot be used. The message names the place and the remedy."""


class DataMissing(TaskError):
    """A split has no file, and cannot be downloaded."""
