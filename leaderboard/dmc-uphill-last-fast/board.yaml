# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Control of four walkers, ending on uphill
note: The agents are far smaller than the paper's, so its returns do not compare. Unlike in the paper's
  order, the last task does not teach the first again. Training times do not compare, as dreamer shared
  its core with other work.
place: null
