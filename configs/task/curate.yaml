# @package _global_
# The four steps are HPD-Parsing's. It published no thresholds: all of these are ours. See docs/curation.md.
defaults: [/joining, _self_]

task: curate
inputs: ??? # a data set, a folder of them, or [A,B]
seed: null # null keeps the inputs' own
eval_share: null # null leaves every document in its split
consecutive_share: null

skip_filters: [] # such as [unlabelled_ink,backward_order]
spared_tags: [blank, rotated, repeated] # pages made on purpose, which are neither filtered nor duplicates
duplicate_edit: 0.05 # pages that look alike are duplicates up to this edit distance; null keeps them

# 1. Cluster by visual features, and draw
clusters: null # by default the square root of half the pages, and at most 64
candidates: null # draw so many pages, evenly from the clusters, before any model runs

# 2. Grade by the largest disagreement between a page's label and these readers
checkpoint: null # the model that is being trained
labellers: [] # further opinions: ppocr, or any other labeller or model
easy_edge: 0.05 # easy up to here, then medium
hard_edge: 0.2 # hard above this

# 3. Relabel the pages that are hard or fail a filter
relabellers: [] # stronger labellers, which take turns
tries: 3 # for each page, which is then left out
agreement: 0.1 # a label passes if another reading disagrees by no more than this
exact_labellers: [typesetter] # whose labels are never replaced

# 4. Balance over difficulty, content, script and cluster
pages: null # keep so many
max_skew: 3.0 # without candidates= or pages=, no group keeps more than so many times the mean; null keeps all

# For the models of steps 2 and 3, as in +recipe=label
model_files: null
engine: null
device: null
