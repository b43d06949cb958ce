"""Everything that answers: a trained model, a classifier, a file. Each ends as per-example scores in a record."""
