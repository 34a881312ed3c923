title: KTH human actions, as trimmed frames
credit: >-
  Schuldt, Laptev and Caputo: Recognizing Human Actions, ICPR 2004; in the form that Wang et al. share with PredRNN
terms: Non-commercial use.
source: https://github.com/jc043/CPL
# It is shared through cloud folders, with no published checksum, so `prepare` does not download it.
files: {}
# In training order, each with the frames between the starts of its training clips and of its test clips.
tasks:
  boxing: 20
  handclapping: 20
  handwaving: 20
  walking: 20
  jogging: 3
  running: 3
split: Persons 1 to 16 are for training, and 17 to 25 for testing.
