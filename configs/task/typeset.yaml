# @package _global_
defaults: [/joining, _self_]

task: typeset
# prose and notes are single nano pages, of a few paragraphs or of six or seven short ones;
# nano and a4 are documents that flow across pages
style: prose
inputs: null # Markdown files, or folders of them, in place of seeded content
pages: 1000 # of seeded content
document_pages: [4, 24] # the fewest and the most in a seeded document
blank_share: 0.02 # of the pages, so that a model learns to write nothing
repeated_share: null # of the pages, followed by a near copy; null is 0.03 of seeded pages and none of yours
rotated_share: 0.0 # of the pages
# a4 only
scanned_share: 0.0 # of the documents, which get skew, blur, grain and JPEG artefacts
chinese_share: 0.0 # of the seeded documents
columns: [1, 1, 2, 2, 3] # each document draws one
fonts: [] # font files to use before the bundled ones, as for another script
