about: A model that has learnt to read serially goes on in one sequence, or changes to forks.
setup: make nano
train: [+exp=ablation_forks, dialect=hpd]
eval: [decoding.draft=none]
variants:
  serial: {train: [forks=false]}
  forks: {train: [forks=true]}
seeds: [0, 1, 2]
pages: [1]
documents: 128
figures: [plain_edit, text_edit, steps_per_page]
compare: [plain_edit, steps_per_page]
margin: 0.01
