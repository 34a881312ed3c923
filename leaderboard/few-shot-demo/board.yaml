# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Twenty simulated labs, from four episodes each
note: The labs differ in looks, so a method gains only if it carries over what it has learned.
place: 4
