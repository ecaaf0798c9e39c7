about: A forked model reads pages of an unfamiliar style, before and after reinforcement learning on such pages.
setup: make hpd
train: [+exp=nano_hpd_rl]
eval: [bench.style=nano]
variants:
  before: {train: [trainer.max_steps=0]}
  after: {}
seeds: [0, 1, 2]
pages: [1]
documents: 128
figures: [plain_edit, text_edit]
margin: 0.01
