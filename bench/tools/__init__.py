"""What stands beside a comparison: diagnosis, export, analyses of mixtures, trackers and checks of plugins."""
