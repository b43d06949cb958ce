"""Finds which shortcuts one model leans on."""
