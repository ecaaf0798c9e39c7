# @package _global_
# Tables, figures and cut items at nano's size. Pages stay in order, or their links would be lost.
style: nano
pages: 12000
rotated_share: 0.003
single_share: 0.1
max_pages: 4
consecutive_share: 1.0
