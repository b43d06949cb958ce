"""What a command is asked to do. Flags, keywords, config files and keys all derive from these declarations."""
