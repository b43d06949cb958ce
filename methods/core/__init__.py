"""Stage types, heads, objectives and searches that methods share."""
