"""Comparing a model's blocks with the page's evidence, and repairing what disagrees. See docs/check.md."""
