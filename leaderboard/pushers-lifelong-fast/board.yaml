# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Four simulated labs that return unannounced
note: Each lab is met twice, and no method is told when the task changes. No method is tuned.
place: null
