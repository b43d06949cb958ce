"""Finds the shortcuts that a task's train and dev splits offer. It needs no test set and no neural model."""
