"""The public names of `ucr.ocr_files`, for programs that import them from here."""

from ucr.ocr_files import DETECTION, RECOGNITION, bundled, unpack

__all__ = ["DETECTION", "RECOGNITION", "bundled", "unpack"]
