# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Split CIFAR-10 with a ResNet-8
note: All 60,000 images, as JPEGs, are learned by a network of 75,000 weights, so the paper's figures
  do not compare.
place: null
