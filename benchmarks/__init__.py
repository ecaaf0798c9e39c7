"""Measurements of speed, memory and quality. Each module is a command."""
