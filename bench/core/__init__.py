"""What every layer may use: errors, names, keys, atomic writes and the store."""
