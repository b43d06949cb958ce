class ResultsError(ValueError):
    """Results cannot be read or compared. The message names them and the remedy."""
