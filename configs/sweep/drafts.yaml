about: A draft block for P-MTP learns with the paper's progressive weights on its losses, or with uniform ones.
setup: make nano
train: [+exp=ablation_drafts]
variants:
  uniform: {train: [mtp.weights=uniform]}
  progressive: {train: [mtp.weights=progressive]}
seeds: [0, 1, 2]
pages: [1]
documents: 128
figures: [steps_per_page, plain_edit]
compare: [steps_per_page, plain_edit]
margin: 0.01
