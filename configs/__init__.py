"""Hydra groups and model presets. A package only so that the wheel carries them."""
