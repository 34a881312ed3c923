# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Control in four simulated labs
note: An agent learns from pixels to push a puck to a target, and the highest possible return is 24.
place: 5
