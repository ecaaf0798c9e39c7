# @package _global_
# The quickstart's data. Short samples are enough, because page2d positions do not grow with the document.
pages: 12000
single_share: 0.1
max_pages: 4
