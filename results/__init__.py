"""What was found: records, scoring, statistics and reports. Nothing here needs a model or the data."""
