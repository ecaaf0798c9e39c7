# A null keeps the model's own value.
rule: null
window: null
positions: null # absolute, page2d, per_page, or auto for those that suit the rule and the model
block_size: null
top_k: null
page_gate: null
router_dim: null
scale: null
floor: null
sigma: null
