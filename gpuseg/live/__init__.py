"""Learning from scribbles while they are drawn."""
