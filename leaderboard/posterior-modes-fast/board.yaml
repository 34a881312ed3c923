# The title and the note stand on the pages and in the LaTeX caption. Boards with a number under
# `place` lead the front page, in that order. Run `cplvid report` again after an edit.
format_version: 1
title: Posterior meta-replay on 2-D classification
note: This is the toy problem of Henning, Cervera et al., with three tasks of two classes.
place: null
