# The real works of the marathon suite, from Debian 12's packages. Never train on them, or on translations.
# `files` are the chapters under `folder`, in reading order. A pattern stands for its files in name order.
scipy:
  title: SciPy User Guide
  language: english
  credit: The SciPy developers
  licence: BSD-3-Clause
  package:
    name: python-scipy-doc
    version: '1.10.1-2'
    sha1: ecfe7789dab94434d4d3edf0baac12a8033a5154
    sha256: a237fdcef1675622f1a5d8a291c64feba140615130ee625554f94772d4ea3ad7
  folder: usr/share/doc/python-scipy-doc/html
  files:
    - tutorial/general.html
    - tutorial/special.html
    - tutorial/integrate.html
    - tutorial/optimize.html
    - tutorial/interpolate.html
    - tutorial/fft.html
    - tutorial/signal.html
    - tutorial/linalg.html
installation-guide:
  title: Debian GNU/Linux 安装手册
  language: chinese
  credit: The Debian Installer team and its translators
  licence: GPL-2.0
  package:
    name: installation-guide-amd64
    version: '20230508+deb12u1'
    sha1: b52b963d83724454f5612d4fa3242cd98935cbe0
    sha256: 812c43e1dc906daf671e3efe953dc023205c238e5bd5a3021ce4ca142793573a
  design: 1
  folder: usr/share/doc/installation-guide-amd64/zh_CN
  files: [pr01.html, ch*.html, 'ap[a-e]*.html']
scikit-learn:
  title: scikit-learn User Guide
  language: english
  credit: The scikit-learn developers
  licence: BSD-3-Clause
  package:
    name: python-sklearn-doc
    version: '1.2.1+dfsg-1'
    sha1: d67ac5ff237b30a4b4b41fb4ca34df1764962150
    sha256: 4e244556326064e87e7563e3e544c2288d44b5719db2d7b3a85c9a84ae93488d
  columns: 2
  folder: usr/share/doc/python-sklearn-doc/html
  files:
    - modules/linear_model.html
    - modules/lda_qda.html
    - modules/kernel_ridge.html
    - modules/svm.html
    - modules/sgd.html
    - modules/neighbors.html
    - modules/gaussian_process.html
    - modules/cross_decomposition.html
    - modules/naive_bayes.html
    - modules/tree.html
    - modules/ensemble.html
    - modules/mixture.html
    - modules/manifold.html
    - modules/clustering.html
    - modules/model_evaluation.html
kicad:
  title: KiCad 参考手册
  language: chinese
  credit: The KiCad documentation team and its translators
  licence: GPL-3.0-or-later or CC-BY-3.0
  package:
    name: kicad-doc-zh
    version: '6.0.11+dfsg-1'
    sha1: eadf904c8c36dc857a1cc5b4753b9d68e9404a1f
    sha256: c904386f9152d1acb79aec9a85bdaec1e9901ade73a296b44b5e84763eedf245
  folder: usr/share/doc/kicad/help/zh
  files: [introduction.html, kicad.html, pcbnew.html, gerbview.html, pl_editor.html, pcb_calculator.html]
aptitude:
  title: aptitude user's manual
  language: english
  credit: Daniel Burrows and the aptitude developers
  licence: GPL-2.0-or-later
  package:
    name: aptitude-doc-en
    version: '0.8.13-5'
    sha1: c6d50e1396adbfb4682480032c4bb2055788fb6a
    sha256: ba4864ca26464bbe06acd94dc4a79402eea5d7b2d3da943d6ecce3c752bc9e84
  design: 1
  folder: usr/share/doc/aptitude/html/en
  files: [pr*.html, ch*.html, rn*.html]
debian-policy:
  title: Debian Policy Manual
  language: english
  credit: Ian Jackson, Christian Schwarz and the Debian Policy contributors
  licence: GPL-2.0-or-later
  package:
    name: debian-policy
    version: '4.6.2.0'
    sha1: ad9f71ffd3c506b933a6e93834e16720b5f35a55
    sha256: ef9d01b625c3b87c3a845c2cd1b66f1a16e9240b2b9e5bee53472a00e8457a39
  folder: usr/share/doc/debian-policy/policy.html
  files:
    - ch-scope.html
    - ch-archive.html
    - ch-binary.html
    - ch-source.html
    - ch-controlfields.html
    - ch-maintainerscripts.html
    - ch-relationships.html
    - ch-sharedlibs.html
    - ch-opersys.html
    - ch-files.html
    - ch-customized-programs.html
    - ch-docs.html
developers-reference:
  title: Debian Developer's Reference
  language: english
  credit: The Developer's Reference team
  licence: GPL-2.0-or-later
  package:
    name: developers-reference
    version: '12.18'
    sha1: 0c8460e1e9835ffffc4829b24375f270b03091e6
    sha256: 0dba82f6fa16e373f2a84ad07e7971aa9264ad2e7d2ae46b37edbc9c5fd57e2e
  scanned: true
  paper: b5
  folder: usr/share/developers-reference
  files:
    - scope.html
    - new-maintainer.html
    - developer-duties.html
    - resources.html
    - pkgs.html
    - best-pkging-practices.html
    - beyond-pkging.html
    - l10n.html
    - tools.html
