# @package _global_
pages: 24
single_share: 0.5
max_pages: 3
