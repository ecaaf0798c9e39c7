"""Defines which keys a query attends to, once for packed training, prefill and decoding."""
