# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Posterior meta-replay on 1-D regression
note: This is the toy problem of Henning, Cervera et al., with three curves and a noise of 0.05.
place: null
