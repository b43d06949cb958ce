"""Ties results to the code that made them: an edit never finds a stale result, and a comment retrains nothing."""
