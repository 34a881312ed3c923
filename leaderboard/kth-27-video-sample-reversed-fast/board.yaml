# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: KTH sample, in reversed order
note: This is a sample of 27 of KTH's 599 videos, learned from running back to boxing, so the paper's
  figures do not compare.
place: null
