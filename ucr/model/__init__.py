"""The decoder, the families of models that use it, and their checkpoints."""
