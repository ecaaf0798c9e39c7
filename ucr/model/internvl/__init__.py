"""The InternVL family: InternViT before a Qwen3 decoder, for HPD-Parsing."""
