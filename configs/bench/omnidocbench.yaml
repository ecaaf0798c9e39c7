# 1,651 single pages (1,355 in v1.5), from the Hugging Face data set opendatalab/OmniDocBench.
name: omnidocbench
version: v1.6 # or v1.5
ground_truth: null # a local file, or the folder that holds OmniDocBench.json; by default it is downloaded
images: null # by default images/ beside the ground truth; scoring needs none
documents: null # only the first so many
cdm: true # needs TeX; Overall needs CDM
