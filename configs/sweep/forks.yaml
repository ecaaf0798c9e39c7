about: Serial decoding, P-MTP, forks and both. Each model is trained with its draft block.
setup: make nano
train: [+exp=ablation_forks, dialect=hpd]
eval: [decoding.batch=1] # forks and drafts are for the time that one page takes
variants:
  serial: {train: [forks=false], eval: [decoding.draft=none]}
  mtp: {train: [forks=false], eval: [decoding.draft=mtp]}
  forks: {train: [forks=true], eval: [decoding.draft=none]}
  both: {train: [forks=true], eval: [decoding.draft=mtp]}
pages: [1]
documents: 32
figures: [text_edit, steps_per_page, seconds_per_page]
