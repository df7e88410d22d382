"""What every layer shares: argument checks, boxes, sources and atomic files."""
