# Your own documents, scored by MarathonDocBench's rules.
name: folder
ground_truth: ??? # a folder with a reference <name>.md for each document
images: null # the folder of <name>.pdf, an image <name>.png or pages in <name>/; by default the same
documents: null # only the first so many
dpi: 144 # at which PDFs are rendered
cdm: true # needs TeX
