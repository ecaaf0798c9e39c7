"""nano, the toy model: its generated pages and its tokenizer. `train.nano` has the aids that it learns by."""
