"""Benchmarks: decode documents, score the predictions and report. Run `python -m eval --help`."""
