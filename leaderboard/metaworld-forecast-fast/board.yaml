# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Forecasting four Meta-World tasks
note: The recorded tasks are alike, so there is little to forget. No setting was chosen on them.
place: null
