# @package _global_
defaults: [/joining, _self_]

task: join
inputs: ??? # a data set, a folder of them (such as the shards of a labelling job), or [A,B]
seed: null # null keeps the inputs' own
eval_share: null # null leaves every document in its split
consecutive_share: null
