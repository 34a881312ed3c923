# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Split CIFAR-10 with the published ResNet-32
note: All 60,000 images, as JPEGs, form five tasks. Training has 1 of the 10 published weight samples
  and 18 of the 60 epochs, or 36 in the rows named long.
place: null
