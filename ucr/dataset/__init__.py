"""Reading stored data sets. `data_synth` writes them, and docs/formats.md describes their files."""
