"""Training data: typeset pages, joined into multi-page samples. Run `python -m data_synth --help`."""
