# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Control on two Meta-World tasks
note: Episodes have 160 simulator steps, where the paper's have 500, so its returns do not compare.
place: null
