# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Control of four walkers, in the paper's order
note: The agents are far smaller than the paper's, so its returns do not compare. The last task teaches
  the first again, and cpl-full is of an earlier form of CPL.
place: 6
