"""What the options of a command mean: method names, settings, selection rules and configs files."""
