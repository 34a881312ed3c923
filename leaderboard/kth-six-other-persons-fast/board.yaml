# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: KTH sample, tested on six other persons
note: This is a third split of a sample of 27 of KTH's 599 videos, with no handclapping, so the paper's
  figures do not compare. The settings were chosen on these test persons.
place: null
