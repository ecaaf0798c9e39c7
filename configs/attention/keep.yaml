# A null keeps the model's own value.
rule: null
window: null
positions: null # absolute or page2d
block_size: null
top_k: null
page_gate: null
router_dim: null
scale: null
floor: null
sigma: null
