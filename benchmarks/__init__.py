"""Measurements of speed and memory, which the Makefile runs. None is a test."""
