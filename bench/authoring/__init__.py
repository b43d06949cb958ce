"""Helps the author of a plugin: writes a first one, and tests one."""
