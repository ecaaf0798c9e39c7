# The real works of `make granite-srswa`, from Debian 12's packages.
# A run is a range of consecutive pages. Those for training were chosen to hold many cut paragraphs.
train:
  zoo:
    package:
      name: r-cran-zoo
      version: '1.8-11-1'
      sha1: 1c2d523aa350628468accbf5039f680ec3273809
      sha256: 81f27bbee835d9d44d2a410211c813d2da6c2d71f1e37d71b019ab259e182b9b
    path: usr/lib/R/site-library/zoo/doc/zoo.pdf
    runs: [17-22, 25-26]
  mob:
    package:
      name: r-cran-partykit
      version: '1.2-16-1'
      sha1: 86dc9e89a7fb35ec0b507d7de376f3096cbd0334
      sha256: 3487ae4f0bf77552f1c3f29323884d43c6a8e1038e63ca38c2be5ed713a5167a
    path: usr/lib/R/site-library/partykit/doc/mob.pdf
    runs: [1-5, 21-24]
  timedep:
    package:
      name: r-cran-survival
      version: '3.5-3-1'
      sha1: 1981dc25599a415bf25088206a6c22b8507d4c50
      sha256: f7b474e37620b54bd0112b3847bbad0a6b75b9c2121d6936548dd74ebd4003d5
    path: usr/lib/R/library/survival/doc/timedep.pdf
    runs: [9-10]
  R-lang:
    package: &r-doc-pdf
      name: r-doc-pdf
      version: '4.2.2.20221110-2'
      sha1: 85160bdfd875da09ac3f133a550b63950c26e051
      sha256: beb104ad5818d261f280a868294645ca31d7c63365f2c9a55aa3ca9aad5aa71d
    path: usr/share/R/doc/manual/R-lang.pdf
    runs: [7-11]
  R-FAQ:
    package: *r-doc-pdf
    path: usr/share/R/doc/manual/R-FAQ.pdf
    runs: [8-11]
  debian-faq:
    package:
      name: debian-faq
      version: '11.1'
      sha1: b9a45ee63d7b4b0a6b20214ca15155483b45d800
      sha256: 427426e0cfa6888622fc1d72631071cb4b5a1f86ccde722e7820bcef284de5d0
    path: usr/share/doc/debian/FAQ/debian-faq.en.pdf.gz
    runs: [9-11, 15-16]
  debian-reference:
    package:
      name: debian-reference-en
      version: '2.100'
      sha1: c960d3c4db07789ed5eeb04d5396938673621702
      sha256: 9f31d3a17df505de09689ca255512ea58c1fc47c59bb1b0c7bf1c23362e9743f
    path: usr/share/debian-reference/debian-reference.en.pdf
    runs: [50-53]
  maint-guide:
    package:
      name: maint-guide
      version: '1.2.53'
      sha1: c137f414154b10483cb5fa730942c5a2a7f8d180
      sha256: 762c8a400a36668d2eb814a3ba356b06488fd889dfce478eb11d5cfb189a47b5
    path: usr/share/doc/maint-guide/maint-guide.en.pdf
    runs: [3-4, 20-24]
# Whole works that training never sees. `cuts` lists the pages whose last paragraph goes on overleaf. It is
# model-labelled, from the text layer.
held_out:
  sandwich-CL:
    package:
      name: r-cran-sandwich
      version: '3.0-2-1'
      sha1: 06df77b35c7cce96492fffd1f0e3b7c3d250d2c2
      sha256: a90e7d3c69c70a6d73e4bc63d1f20eae3b4a73866d5266246dd5b3d980c60d79
    path: usr/lib/R/site-library/sandwich/doc/sandwich-CL.pdf
    runs: [1-14]
    cuts: [1, 2, 3, 4, 6, 7, 8, 9, 13]
  R-intro:
    package: *r-doc-pdf
    path: usr/share/R/doc/manual/R-intro.pdf
    runs: [8-13]
    cuts: [8, 12]
  debian-edu:
    package:
      name: debian-edu-doc-en
      version: '2.12.23~deb12u1'
      sha1: 90e9347779ecc7ff8aeef73cf6437802732d620e
      sha256: 0a985aebd07dd69ea1d22c767c410fbca429e7c9fa378024bcaf4fedeb09506a
    path: usr/share/doc/debian-edu-doc-en/debian-edu-bookworm-manual.pdf
    runs: [1-101]
    cuts: []
