"""Images, masks and their metadata, on disk."""
