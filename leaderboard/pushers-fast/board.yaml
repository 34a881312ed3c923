# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Forecasting in four simulated labs
note: A robot arm pushes pucks on oak, ice, felt and slate. The methods have not had equal tuning.
place: null
