"""Takes a trained model out of a run folder, and predicts with it."""
