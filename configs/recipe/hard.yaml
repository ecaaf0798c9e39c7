# @package _global_
# Single nano pages with tables, figures, indents and long paragraphs: the cases of nano's third stage.
style: nano
pages: 800
seed: 7
blank_share: 0.0
repeated_share: 0.0
single_share: 1.0
eval_share: 0.25
