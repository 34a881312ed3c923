# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Planning in four simulated labs
note: A planner uses each model's forecasts to push pucks to where a picture shows them. Our sprite model
  is built for such scenes, and cpl-full and cpl-clips do not have it.
place: 3
