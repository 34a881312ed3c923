# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: 'One real robot from four episodes: lingzu'
note: A model that is pretrained on the other three robots meets one that starts from random weights.
place: null
