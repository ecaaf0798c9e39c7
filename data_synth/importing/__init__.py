"""Importing labels that exist already: PaddleOCR's, a benchmark's, or Markdown."""
