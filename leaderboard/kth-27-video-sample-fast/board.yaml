# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: KTH's six actions, on a 27-video sample
note: This is a sample of 27 of KTH's 599 videos, with its own split and a laptop's budget, so the paper's
  figures do not compare.
place: 2
