"""Labelling real pages with PaddleOCR or with any model that ucr can run."""
