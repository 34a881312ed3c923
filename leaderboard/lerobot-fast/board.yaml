# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Four real robots
note: Ten frames are forecast from two and the actions, on four public LeRobot data sets, at a laptop's
  budget.
place: 1
