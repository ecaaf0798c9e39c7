"""From pages to a Document: greedy decoding through the cache, under the page guard."""
