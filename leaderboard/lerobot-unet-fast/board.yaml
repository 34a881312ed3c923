# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Four real robots, with a sampling U-Net
note: One model trains far longer, and on all robots at once, so this ranks no strategy.
place: null
