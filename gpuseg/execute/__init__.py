"""The one scheduler: batches, tiles with halos, streams, order, and retries when memory runs out."""
