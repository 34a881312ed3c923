# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Control in four simulated labs
note: An agent learns from pixels to keep its hand on a puck, for a return of at most 24. The rows from
  cpl-replay to cpl-full are of an earlier form of CPL.
place: 5
