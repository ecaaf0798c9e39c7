# @package _global_
defaults: [/joining, _self_]

task: import
inputs: ??? # a JSON or JSONL file, a folder that is searched recursively, or [A,B]; formats are detected
images: null # the folder of the images and PDFs that the records name, if they are not beside the file
labeller: null # whom the data set credits with the labels; by default what the format or the record says
