# Generated nano documents, five times as long as any that the quickstart trains on.
name: marathon
seed: 0
documents: 3
min_pages: 20
max_pages: 24
