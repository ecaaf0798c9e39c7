defaults: [keep, _self_]

rule: srswa
positions: auto
