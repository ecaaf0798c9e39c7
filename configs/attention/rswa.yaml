defaults: [keep, _self_]

rule: rswa
positions: auto
