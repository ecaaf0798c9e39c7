"""Training on packed sequences, in one process or under torchrun. Run `python -m train --help`.

The code and the config keys call a packed sequence a row.
"""
