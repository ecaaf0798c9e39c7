# What five pages show. Model-labelled, from the pages' images and not from their text layers.
# `code` has the first 12 characters of lines of code, `items` the first 4 of list items, and `names` words
# in which a letter is easily taken for a digit.
paper_en_36p.pdf:
  5:
    headings: [2.5. Stata software for clustered covariances, 3. Methods, 3.1. Sandwich covariances]
    levels: ["3: 2.5. Stata software for clustered covariances", "2: 3. Methods", "3: 3.1. Sandwich covariances"]
  17:
    headings: [5.2. Petersen (2009)]
    levels: ["3: 5.2. Petersen (2009)"]
    code: [R> suppressW, R> set.seed(, R> vc <- lis, R> se <- fun, R> se(vc), 'R> data("Pet', R> p_lm <- l]
    names: [count_institutions, count_log, count_log, zero_institutions, zero_log, zero_log, p_lm]
    numbers: [
      "0.2249894", "0.6034277", "0.8944541", "0.8667209", "0.0016022", "0.0024664", "0.0043029", "0.0041135",
      "0.0546614", "0.0817540", "0.1521416", "0.1494889", "0.0126165", "0.0322071", "0.0499917", "0.0612687",
      "0.1460246", "0.1530406", "0.2690844", "0.2791141", "0.0013508", "0.0013473", "0.0020870", "0.0020777",
      "0.0333649", "0.0358768", "0.0648053", "0.0666365", "0.0164233", "0.0165897", "0.0277648", "0.0295080",
    ]
  22:
    headings: [Response distributions, Sandwich covariances, Outcome measure, Simulation code]
    levels: ["4: Response distributions", "4: Sandwich covariances", "4: Outcome measure", "4: Simulation code"]
    columns: [4]
    names: [HC0, HC0, HC1, HC2, lm, lm, lm, lm, lm, lm, lm, lm, lmer]
manual_zh_251p.pdf:
  33:
    headings: [1.1.12 sudo 配置, 1.1.13 动手时间]
    levels: ["4: 1.1.12 sudo 配置", "4: 1.1.13 动手时间"]
    code: ["# deluser --", "# echo ”peng", "# echo ”peng"]
    items: [第1.2, 第1.3, 第1.4, 第1.5, 第1.6]
  34:
    headings: [1.2 类 Unix 文件系统, 1.2.1 Unix 文件基础]
    levels: ["3: 1.2 类 Unix 文件系统", "4: 1.2.1 Unix 文件基础"]
    items: [文件名是, 根目录意, 每个目录, 每个文件, 所有的全, 根目录有, 对于一个]
