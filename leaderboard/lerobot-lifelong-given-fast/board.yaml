# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Four real robots that return, with the changes announced
note: Each robot is met twice, and the methods are told when the task changes. No method is tuned.
place: null
