# 420 documents of 2 to 31 pages. The ground truth comes from GitHub, and the images from ModelScope.
name: mpdocbench
ground_truth: null # a local file, or the folder that holds MPDocBench.json; by default it is downloaded
images: null # by default images/ beside the ground truth; scoring needs none
documents: null # only the first so many
cdm: true # needs TeX; Overall needs CDM
