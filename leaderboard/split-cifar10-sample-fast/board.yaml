# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Split CIFAR-10, on a tenth of the images
note: A sample of 6,000 JPEGs is learned by a ResNet-8, so the paper's figures do not compare.
place: null
