# @package _global_
defaults: [/joining, _self_]

task: label
inputs: ??? # a PDF or an image, a folder that is searched recursively, or [A,B]
labeller: ppocr # ppocr, structure (PP-StructureV3), vl (PaddleOCR-VL), or the folder or hub id of a model
# A folder with a folder for each of PaddleOCR's models, or `download` for the publisher's.
# With null, ppocr takes those of an installed rapidocr if there is one, and otherwise downloads.
model_files: null
engine: null # PaddleOCR's: onnxruntime (the default for ppocr), paddle (for the others) or transformers
device: null # as in gpu:0 for PaddleOCR, or cuda:0 for a model
dtype: null # of a model: float32 or bfloat16; by default bfloat16 on CUDA, else float32
feature_cache: null # of a model: a folder that keeps its encoder's features, which training can use again
tables: null # with a model: the pipeline, such as ppocr, that reads the tables which the model leaves empty
dpi: 144 # of PDFs
password: null # tried on locked PDFs, and never stored
image_folders: false # the images in each folder are the pages of one document, as of a scanned book
shard: 0 # this machine's share of the documents, from 0; it goes to OUT/shard-I-of-N
shards: 1
