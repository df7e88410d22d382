"""Numbered objects: split from a mask, or learned from examples."""
