# The files that tests read and the repository does not hold. `make test-data` fetches those that it can.
# Each address was put together from the file's recorded repository, commit and path.
# Each checksum is of the copy that the tests were written with.

# Files and folders that cannot be fetched, with the reason that their tests give when they skip.
no_source:
  documents/password_protected.pdf: only its folder in py-pdf/sample-files was recorded, not its name
  documents/wide_table_crop.png: it was cropped from two_column_3p.pdf
  hpd: its config and tensor manifest were derived from a third party's port
  models: its configs were rebuilt, its outputs transcribed and its tensor manifests derived
  mpdocbench: its ground truth was retyped or stitched together, and its expected scores were computed
  omnidocbench/expected.json: it was recorded from a run of the official scorers
  omnidocbench/predictions/roughened_md: it was made by damaging the reference Markdown
  omnidocbench/traces: it was recorded from a run of the official scorers
  omnidocbench/unit_cases.json: it was recorded from a run of the official scorers

files:
  documents/paper_en_36p.pdf: # GPL-2 or GPL-3
    package:
      name: r-cran-sandwich
      version: '3.0-2-1'
      sha1: 06df77b35c7cce96492fffd1f0e3b7c3d250d2c2
      sha256: a90e7d3c69c70a6d73e4bc63d1f20eae3b4a73866d5266246dd5b3d980c60d79
    path: usr/lib/R/site-library/sandwich/doc/sandwich-CL.pdf
    sha256: f3a765482a629c8c9369020d13632ec5c37520df17e22266eb9e2928270e94bb
  documents/manual_zh_251p.pdf: # GPL-2+
    package:
      name: debian-reference-zh-cn
      version: '2.100'
      sha1: 8e2aab0a711b9ac1ed4d254313557a41614a63df
      sha256: 6d2d8d9a646397e28b04cdff23d2e4374101ebf9be348e35961af62c8a2d0977
    path: usr/share/debian-reference/debian-reference.zh-cn.pdf
    sha256: 93697b9d4a024eaf5adb2def25a646740fad405cb245032a6414222ae0e71bb1
  documents/maths_book_de_117p.pdf: # CC-BY-SA-4.0
    url: https://raw.githubusercontent.com/py-pdf/sample-files/6921079/009-pdflatex-geotopo/GeoTopo-komprimiert.pdf
    sha256: 20430e92d42bc06c606f5889d9832c8e5c4dde17f8333f99fbcba96b3a0cba14
  documents/two_column_3p.pdf: # CC-BY-SA-4.0
    url: https://raw.githubusercontent.com/py-pdf/sample-files/6921079/026-latex-multicolumn/multicolumn.pdf
    sha256: bdb495e95b3e1afae95013099dc59b0cea047f1fa70f677ee9cb33f10faa1c6c
  documents/cross_page_table_16p.pdf: # a California public record
    url: https://raw.githubusercontent.com/jsvine/pdfplumber/147f2c4/tests/pdfs/WARN-Report-for-7-1-2015-to-03-25-2016.pdf
    sha256: f52f80bd057313c8abec2e854c65c4d96658e72744c836e81d3048d8a5861046
  documents/scan_book_page.pdf: # public domain
    url: https://raw.githubusercontent.com/ocrmypdf/OCRmyPDF/62b4209/tests/resources/c02-22.pdf
    sha256: ae6a3bec3809e1540911bda42dabb42ffbd63cfda17e74a5c3e9dcd87129462a
  documents/scan_four_rotations.pdf: # GFDL-1.2+ or CC-BY-SA-3.0
    url: https://raw.githubusercontent.com/ocrmypdf/OCRmyPDF/62b4209/tests/resources/cardinal.pdf
    sha256: ebd7b2233aea5f320562df9635901bbd8e734cb42c85defa1059163d4b1d6ccb

# Each file of a folder has the same name at its source.
# OmniDocBench's documents are for research, non-commercial use only.
folders:
  omnidocbench:
    url: https://raw.githubusercontent.com/opendatalab/OmniDocBench/9dc1decf8f5eb6eade469371c89d264e5e635d80/demo_data/omnidocbench_demo
    sha256:
      OmniDocBench_demo.json: a0686ff3e2ce76b4e60c308bc28700683d3c62a0fd47149355e8b197db238dc6
  omnidocbench/images:
    url: https://raw.githubusercontent.com/opendatalab/OmniDocBench/9dc1decf8f5eb6eade469371c89d264e5e635d80/demo_data/omnidocbench_demo/images
    sha256:
      docstructbench_dianzishu_zhongwenzaixian-o.O-60599898.pdf_30.jpg: c395358f7b52298b01e242028caa9ef039636cdda71d082d9fb47ce1b1e8eb4e
      docstructbench_dianzishu_zhongwenzaixian-o.O-61520814.pdf_185.jpg: f261e2e45e7834d3a4b872a0e48bf8260d8b80ae0e363d7bd63de5b831fd13df
      docstructbench_dianzishu_zhongwenzaixian-o.O-61522235.pdf_170.jpg: 5160457645e8c9dfba857867f30217147f3ec862b622ef9e5d5e64478b100da7
      docstructbench_dianzishu_zhongwenzaixian-o.O-61569294.pdf_128.jpg: 0c00019978f99830ea45581f9b3258c573bc74649a33bdb765aa768f93a63fff
      docstructbench_llm-raw-scihub-o.O-j.chroma.2005.05.085.pdf_4.jpg: 4e9058bfe130253081875f7c2b3c0577d72bbb854978ad16b9792b23732f3b58
      docstructbench_llm-raw-scihub-o.O-j.physletb.2004.06.101.pdf_3.jpg: 72973d16afd94a4466b4070af16e7c6ad5ea6f58a4dab739c5be9a2abceffe32
      eastmoney_62b4149b1612ce28d20f26cd5c5b2e18f80b26fca6e4452e090376a2fe72eae3.pdf_0.jpg: 6daff9df78a43b55350b4dea32f77748736e2e6da67b96c8738c14a19e5c9569
      jiaocaineedrop_Chapter9.pdf_46.jpg: 1d51e20cb23995b6f77869c9e230cb330a314759487e71dd9d45c010a60ab7d5
      jiaocaineedrop_Evans_PDE_Solution_Chapter_6_Second-Order_Elliptic_Equations.pdf_5.jpg: 343f7425daf6e5f73d4784900650fe477756f84a230108af251e35585d854dee
      jiaocaineedrop_jiaocai_needrop_en_1898.jpg: 564ae7b92c1fa1e7321e56b4d5e7051c2f6036f3fa852e916ba30aa9d630e9c9
      jiaocaineedrop_jiaocai_needrop_en_3361.jpg: 1054948e0b128fc47b09e6b31b4fc7a0a93a6de811b60b96ceec98902fd4c63f
      newspaper_1cddf9d22ca549f3a86cf1512a3110cc_1.jpg: 34a36a432af567a7cc3f90634fe49e05dd7742baa34dd14e6a4a1996965c1ffe
      newspaper_5e266dfd9c498cab274e12a7b4a75755_4.jpg: 4084808923e8735f1ef837903f79d9eafc37833cd72be42868f6a5bfb67e49ee
      notes_1ba14cb325bc448f7201b20502ecf2b5_15.jpg: 08cef981592fb283c2f65a9505567861ffd02aa47f1a1c786cc02e2df4884506
      notes_f7f010b78016aeebd76e56d9283eb67f_49.jpg: 4d07d9ca8b2260b96e9eb4b25b11d722e0f3a2f181489329f29ee40455f6dba5
      yanbaopptmerge_0c79d327060dbf9f1582d03c235dadb039533a19091d2c0d24f2ad95d267f79b.pdf_2.jpg: db3b09727089da556f740c9e06674265d7e0603bd024aa1f15e5c0d75127ce8c
      yanbaopptmerge_SE05.pdf_7.jpg: 660a25910840a721a7a44d85793b39f2e1bc7cf97273a181be1cc891fcce45d9
      yanbaopptmerge_yanbaoPPT_145.jpg: 9e9e9eea20bd765b1d17191e5fd9c8be8bd566ad0572bba1bebc273b6c0a27fa
  omnidocbench/predictions/demo:
    url: https://raw.githubusercontent.com/opendatalab/OmniDocBench/9dc1decf8f5eb6eade469371c89d264e5e635d80/demo_data/end2end
    sha256:
      docstructbench_dianzishu_zhongwenzaixian-o.O-60599898.pdf_30.md: 54c0761cc3e00411fd42d61f9e77d49f3f4b1bcf9a9352a69adffc5e2888352a
      docstructbench_dianzishu_zhongwenzaixian-o.O-61520814.pdf_185.md: 101198cfb2d106bb5ba90e46c9cefd780aedda44eabac9101cebf66f46cbf2cb
      docstructbench_dianzishu_zhongwenzaixian-o.O-61522235.pdf_170.md: dc88b640f07fe6c2ddc40bf76d0f338b0c9f3f2dce95c34b407e09d30d69f43e
      docstructbench_dianzishu_zhongwenzaixian-o.O-61569294.pdf_128.md: 2f595a508872d8d02d75d8d39418f9a7970e4c90dd163a041c55d68fc767f385
      docstructbench_llm-raw-scihub-o.O-j.chroma.2005.05.085.pdf_4.md: 629d6fb6ef2f05aa91eaaaddb777084f01bc5f6b7788589cfb33b1110ab5da5f
      docstructbench_llm-raw-scihub-o.O-j.physletb.2004.06.101.pdf_3.md: 9dd25623173b026ac21bf0aabb1f67d6f2384aa59ca66faca824a183c3fa5367
      eastmoney_62b4149b1612ce28d20f26cd5c5b2e18f80b26fca6e4452e090376a2fe72eae3.pdf_0.md: 7a19320418bb2b8647c28685df60a49d859bef1bece8c295fa6d46ee4f139d5d
      jiaocaineedrop_Chapter9.pdf_46.md: 262523ffe48fed4387aab6a18a927e5f0b8fb6b9fde672c01ccdac572002cb7e
      jiaocaineedrop_Evans_PDE_Solution_Chapter_6_Second-Order_Elliptic_Equations.pdf_5.md: a2424410830cfb91a9e66d60bd8c525fbd71581680e9698aad919496b9c27837
      jiaocaineedrop_jiaocai_needrop_en_1898.md: b9961fb14c9ca00ace9313c1e95d2b70051e774f93779649e5e8290d3a2066bb
      jiaocaineedrop_jiaocai_needrop_en_3361.md: 3d5f4337ff0152b5f34bd742f8423ffb7e3bc4ecca94d6939ec47a41ab6bc0b8
      newspaper_1cddf9d22ca549f3a86cf1512a3110cc_1.md: 75d650d0867ee15422adea6773c4dd88fa96c3a80bad7197ddbccef6fd2447c8
      newspaper_5e266dfd9c498cab274e12a7b4a75755_4.md: 38bb49e4a8c926a512eebaa6e70cbe8a486a7fb8bcc2c8dabee15093fe7c6600
      notes_1ba14cb325bc448f7201b20502ecf2b5_15.md: 3c241b2b6c2f72ae905d79300ece460a117289e460f58f415e250074cd521e1a
      notes_f7f010b78016aeebd76e56d9283eb67f_49.md: 828da214d4ba2ecf4480364e1258b824fa482be92f912f9c0f69ba3c9303392e
      yanbaopptmerge_0c79d327060dbf9f1582d03c235dadb039533a19091d2c0d24f2ad95d267f79b.pdf_2.md: 6774244a49f5b9f8c28cc1d11d081f720e33a2b879fa062a49b529bb4ed149a7
      yanbaopptmerge_SE05.pdf_7.md: aac5340b9fdf925d12a125d117445b5ec74af92251fc0b37d83a4526b49b0d48
      yanbaopptmerge_yanbaoPPT_145.md: c43be67c568716636ace5893880c18e5550fcd26988cb298ba9c0e252ab3425b
  omnidocbench/predictions/reference_md:
    url: https://raw.githubusercontent.com/opendatalab/OmniDocBench/9dc1decf8f5eb6eade469371c89d264e5e635d80/demo_data/omnidocbench_demo/mds
    sha256:
      docstructbench_dianzishu_zhongwenzaixian-o.O-60599898.pdf_30.md: 1d8c58a0520337fec530503d860fd32e20e76923d29f0b785f3c29de9cc5085c
      docstructbench_dianzishu_zhongwenzaixian-o.O-61520814.pdf_185.md: 86b61b9e8f92a490452347cd3ac88c2564fd584cf91a1c295a54ff4de13ffe8e
      docstructbench_dianzishu_zhongwenzaixian-o.O-61522235.pdf_170.md: 262798671e770533f0677c0ec6595dd8fd493b641e6c81dcd82c35e5a2283527
      docstructbench_dianzishu_zhongwenzaixian-o.O-61569294.pdf_128.md: 01cb141452e55b7530bf00c8c956a6ca5a790322211612c3679f756e4154b702
      docstructbench_llm-raw-scihub-o.O-j.chroma.2005.05.085.pdf_4.md: ad52c00aa7dc65bb0e27f372af2f0e232452aae603ecf584294dee7c6cfad5a9
      docstructbench_llm-raw-scihub-o.O-j.physletb.2004.06.101.pdf_3.md: 7c31f0a8a4c928ca96a48c67fe4bb0359480716947c75847d70809663c17044e
      eastmoney_62b4149b1612ce28d20f26cd5c5b2e18f80b26fca6e4452e090376a2fe72eae3.pdf_0.md: 71192305652833069b33b015dcd658367f33296e66f20bca8fcd1877087e8179
      jiaocaineedrop_Chapter9.pdf_46.md: 813c871960605817fc10a126190b3da2452f82c81648e90fd210181698deb4bf
      jiaocaineedrop_Evans_PDE_Solution_Chapter_6_Second-Order_Elliptic_Equations.pdf_5.md: 11accb2376902d39447f8e9f8f383b548f37f49f2e25d17c1d199d367aaa3b44
      jiaocaineedrop_jiaocai_needrop_en_1898.md: 6e6c1f039bd418f80aff3b86e6a727e2dd39890cf992b14c75f1df4650d0e5fb
      jiaocaineedrop_jiaocai_needrop_en_3361.md: 789805c6e9cfb94883e9212fa1a5924c3ae6ddc1815e8e90a27055338458472a
      newspaper_1cddf9d22ca549f3a86cf1512a3110cc_1.md: 174a1242c7f861a84964ed2d8b5f65a4c5527657a24f2eb4c393482af9ae6dcf
      newspaper_5e266dfd9c498cab274e12a7b4a75755_4.md: 8d5732b6cb170df9cf1bf3aae72295e64bfe8d1ceaa1a2564d62e02dcf851835
      notes_1ba14cb325bc448f7201b20502ecf2b5_15.md: 12830eb7f6ae88ab923204033db942685e066f6ac0bf239e520bba4b0c6e171c
      notes_f7f010b78016aeebd76e56d9283eb67f_49.md: cbebd1f2a11cd2cbdcf4370b71cf004feb710be3087585dbbd9a12abfd7f5958
      yanbaopptmerge_0c79d327060dbf9f1582d03c235dadb039533a19091d2c0d24f2ad95d267f79b.pdf_2.md: d3a7f3a84ba9f4c8639cbacbb87c891f54b5038cfad3e16cbfc9f9853bf844c3
      yanbaopptmerge_SE05.pdf_7.md: c94feb4a6386d58ebe26b9565ee0465b7c0a6b29bccf69544dea6e9e9a0ca89c
      yanbaopptmerge_yanbaoPPT_145.md: 2929661fab9b2a7a633da564e295e412f56f9bf8e41dbbf3f5f0f7bd6ea6b015
