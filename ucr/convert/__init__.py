"""Converting a file to a Document, and to a folder of results."""
