"""`ucr serve`: the engine and the converter over HTTP."""
