# @package _global_
task: typeset
pages: 1000
blank_share: 0.02 # of the pages, so that a model learns to write nothing
