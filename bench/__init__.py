"""shortcut-bench: shortcut-mitigation methods compared under one protocol."""

__version__ = "0.4.0"
