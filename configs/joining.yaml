# @package _global_
# How pages are joined into samples
single_share: 0.9 # of the samples; published for Unlimited-OCR, as are the next two
min_pages: 2 # in the other samples
max_pages: 50
max_tokens: null # fill those samples up to so many tokens, in place of drawing a page count
consecutive_share: 0.0 # of the documents, whose pages stay in order and keep their links
eval_share: 0.0 # of the documents, which go to the split `eval`
separator: <PAGE> # as in the checkpoints, or <page> as in the paper
model: null # whose tokens are counted, for max_tokens and the report; by default nano's, a token a byte
