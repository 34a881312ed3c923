# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Split CIFAR-10 with the published ResNet-32
note: All 60,000 images, as JPEGs, form five tasks. Training has 18 of the 60 published epochs and 1 of
  the 10 weight samples.
place: null
