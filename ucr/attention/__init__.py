"""Which keys a query reads, defined once for packed training, prefill and decoding."""
