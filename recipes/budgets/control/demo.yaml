# About a tenth of fast's experience: enough to see an agent start to learn.
extends: fast
experience:
  steps: 5000
