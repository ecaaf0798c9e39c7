"""Training on packed rows, in one process or under torchrun. Run `python -m train --help`."""
