# @package _global_
style: a4
pages: 200
rotated_share: 0.02
scanned_share: 0.3
chinese_share: 0.4
consecutive_share: 1.0
eval_share: 0.05
