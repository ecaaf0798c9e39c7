"""What a page shows without a model: its ink, its text layer and its OCR lines, and a layout from those."""
