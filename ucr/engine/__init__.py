"""The decoding engine. Batched prompts, forked branches and speculative drafts all share one step."""
