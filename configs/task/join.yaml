# @package _global_
task: join
inputs: ??? # a data set, a folder of them (such as the shards of a labelling job), or [A,B]
seed: null # null keeps the inputs' own, so that no document changes its split
eval_share: null
consecutive_share: null
