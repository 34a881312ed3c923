# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Twenty simulated labs that differ only in dynamics
note: Each is learned from four episodes, and all show the same scene.
place: null
