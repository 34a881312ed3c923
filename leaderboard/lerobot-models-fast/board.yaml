# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Four real robots, across models and metrics
note: Three models meet four strategies, and are also scored by LPIPS. SimVP and diffusion are untuned.
place: null
