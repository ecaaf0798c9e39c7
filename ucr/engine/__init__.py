"""From pages to a Document. Batched prompts, forked branches and drafts all go through one step."""
