"""What the pipelines share about regions: their graphs, merging and measuring."""
