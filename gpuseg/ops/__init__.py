"""Building blocks that both pipelines and users call."""
