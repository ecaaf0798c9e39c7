# Generated long documents, scored by MarathonDocBench's rules. With predictions=, `auto` and null are
# taken from the record that lies with them.
name: marathon
style: auto # prose, nano (with tables, figures and cut items) or a4; auto: the one that suits the model
seed: 0
documents: 3
min_pages: null # null: 103 to 300 pages
max_pages: null
signs: null # true keeps $ and # in prose, which the scorer takes for formulas and headings
repeats: 1 # each page stands so many times in a row, identical to the pixel
cdm: true
