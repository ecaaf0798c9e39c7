defaults: [keep, _self_]

rule: srswa
positions: page2d
