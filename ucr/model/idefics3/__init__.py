"""The Idefics3 family, for granite-docling."""
