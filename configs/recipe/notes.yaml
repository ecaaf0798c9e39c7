# @package _global_
# nano pages of six or seven blocks, on which forks have something to share out.
style: notes
pages: 16000
single_share: 0.3
max_pages: 3
eval_share: 0.01
