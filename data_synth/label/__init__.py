"""Labelling real pages from a PDF's text layer, with PaddleOCR, or with any model that ucr can run."""
