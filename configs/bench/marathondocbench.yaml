# 100 documents of 103 to 300 pages, from the Hugging Face data set baidu/MarathonDocBench (12 GB with images).
name: marathondocbench
ground_truth: null # a local file, or the folder that holds MarathonDocBench.json; by default it is downloaded
images: null # by default images/ beside the ground truth; scoring needs none
documents: null # only the first so many
cdm: true # needs TeX; Overall needs CDM
