# The real works of `make granite-srswa`, from Debian 12's packages. `sha256` begins the PDF's digest.
# A run is a range of consecutive pages. Those for training were chosen to hold many cut paragraphs.
train:
  zoo:
    package: r-cran-zoo
    path: usr/lib/R/site-library/zoo/doc/zoo.pdf
    sha256: 'fd63de7b0dc31222'
    runs: [17-22, 25-26]
  mob:
    package: r-cran-partykit
    path: usr/lib/R/site-library/partykit/doc/mob.pdf
    sha256: '41bfbbd2676cde21'
    runs: [1-5, 21-24]
  timedep:
    package: r-cran-survival
    path: usr/lib/R/library/survival/doc/timedep.pdf
    sha256: '2ce226d9267a7943'
    runs: [9-10]
  R-lang:
    package: r-doc-pdf
    path: usr/share/R/doc/manual/R-lang.pdf
    sha256: '4a6120ba505021d7'
    runs: [7-11]
  R-FAQ:
    package: r-doc-pdf
    path: usr/share/R/doc/manual/R-FAQ.pdf
    sha256: 'de8768520d4fb90d'
    runs: [8-11]
  debian-faq:
    package: debian-faq
    path: usr/share/doc/debian/FAQ/debian-faq.en.pdf.gz
    sha256: 'ea67ca925863324d'
    runs: [9-11, 15-16]
  debian-reference:
    package: debian-reference-en
    path: usr/share/debian-reference/debian-reference.en.pdf
    sha256: '32775deeca0770ac'
    runs: [50-53]
  maint-guide:
    package: maint-guide
    path: usr/share/doc/maint-guide/maint-guide.en.pdf
    sha256: '0b94abf28167fb3f'
    runs: [3-4, 20-24]
# Whole works that training never sees. `cuts` lists the pages whose last paragraph goes on overleaf. It is
# model-labelled, from the text layer.
held_out:
  sandwich-CL:
    package: r-cran-sandwich
    path: usr/lib/R/site-library/sandwich/doc/sandwich-CL.pdf
    sha256: 'f3a765482a629c8c'
    runs: [1-14]
    cuts: [1, 2, 3, 4, 6, 7, 8, 9, 13]
  R-intro:
    package: r-doc-pdf
    path: usr/share/R/doc/manual/R-intro.pdf
    sha256: '337ccd0b490b1e66'
    runs: [8-13]
    cuts: [8, 12]
  debian-edu:
    package: debian-edu-doc-en
    path: usr/share/doc/debian-edu-doc-en/debian-edu-bookworm-manual.pdf
    sha256: 'c3c28da1b1110ece'
    runs: [1-101]
    cuts: []
