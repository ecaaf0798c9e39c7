# @package _global_
task: marathon
out: outputs/marathon
style: a4 # or nano, or prose
documents: 100
min_pages: null # by default 103 to 300
max_pages: null
signs: false # true keeps $ and # in prose, which scorers take for formulas and headings
repeats: 1 # each page stands so many times in a row
