defaults: [keep, _self_]

rule: full
positions: auto
