"""Reading data sets: each kind of source becomes a `Feed` of numbered batches."""
