about: One SR-SWA model reads text and tables that cross pages, in one piece, in chunks, and page by page.
setup: make nano
train: [+exp=ablation_tables, attention=srswa]
eval: [decoding.draft=none]
variants:
  one_piece: {eval: [decoding.chunk_pages=0]}
  chunks_10: {eval: [decoding.chunk_pages=10]}
  chunks_10_afresh: {eval: [decoding.chunk_pages=10, decoding.reuse=false]}
  chunks_1: {eval: [decoding.chunk_pages=1]}
  chunks_1_afresh: {eval: [decoding.chunk_pages=1, decoding.reuse=false]} # it still sees the next page
  page_by_page: {eval: [page_by_page=true]}
seeds: [0, 1, 2]
pages: [16]
figures: [truncated_text_edit, truncated_table_teds, text_edit, table_teds, seconds_per_page, kv_mb]
compare: [truncated_text_edit, truncated_table_teds]
margin: 0.01
