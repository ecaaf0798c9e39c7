defaults: [keep, _self_]

rule: swa
positions: auto
