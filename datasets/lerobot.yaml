title: LeRobot data sets
credit: "The makers of each data set. The format is by Cadene et al.: LeRobot, Hugging Face, 2024"
terms: Each data set has its own, on its page on the Hub or in its repository. None comes with cplvid.
source: https://huggingface.co/datasets?other=LeRobot
files: {}
# The tasks are those of --source: its data sets, or the language tasks of one. Test clips start 12 frames apart.
tasks: {}
split: >-
  A task's listed episodes are sorted by index before any is skipped. Every fifth, starting with the second,
  is a test episode. Every tenth of the rest, starting with the second, validates.
