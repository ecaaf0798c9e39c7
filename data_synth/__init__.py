"""Training data: pages typeset, labelled or imported, then joined. Run `python -m data_synth --help`."""
