title: KTH human actions
credit: "Schuldt, Laptev and Caputo: Recognizing Human Actions, ICPR 2004"
terms: Non-commercial use.
source: https://www.csc.kth.se/cvap/actions/
# --source also takes re-encodes at 25 frames a second, and folders of frames such as
# person01_boxing_d1/image_0001.png or image-001_64x64.png. Of several copies, the closest to the original is used.
# The checksums are second-hand, and were not tried against the host.
files:
  00sequences.txt: null
  boxing.zip: sha1:adb36ed9c29c846d44d2ba15f348bd115c951bbd
  handclapping.zip: sha1:d3b81261aa822ef63d0d1523f945bfaff27814d2
  handwaving.zip: sha1:0792f7cd69f7f895a205c08ac212ddaa7177e370
  jogging.zip: sha1:21943bdbcef9dad106db0d74661e49eaeaa15a25
  running.zip: sha1:da83bb313edfd4455fffdda6263696fa10d43c6f
  walking.zip: sha1:a3e81537271a0ab4576591774baa38c2d97b7e3a
# The sizes are estimated from a sample of the videos.
downloads:
  00sequences.txt: {url: "https://www.csc.kth.se/cvap/actions/00sequences.txt", bytes: 40_000}
  boxing.zip: {url: "https://www.csc.kth.se/cvap/actions/boxing.zip", bytes: 200_000_000, recordings: 100}
  handclapping.zip: {url: "https://www.csc.kth.se/cvap/actions/handclapping.zip", bytes: 200_000_000, recordings: 100}
  handwaving.zip: {url: "https://www.csc.kth.se/cvap/actions/handwaving.zip", bytes: 200_000_000, recordings: 100}
  jogging.zip: {url: "https://www.csc.kth.se/cvap/actions/jogging.zip", bytes: 200_000_000, recordings: 100}
  running.zip: {url: "https://www.csc.kth.se/cvap/actions/running.zip", bytes: 200_000_000, recordings: 100}
  walking.zip: {url: "https://www.csc.kth.se/cvap/actions/walking.zip", bytes: 200_000_000, recordings: 100}
# In training order, each with the frames between the starts of its test clips.
tasks:
  boxing: 20
  handclapping: 20
  handwaving: 20
  walking: 20
  jogging: 3
  running: 3
split: Persons 1 to 16 are for training, and 17 to 25 for testing.
# --strict passes over these. One that cannot be read is still skipped and named, and one that can is used.
known_damage:
  person01_boxing_d4_uncomp.avi:
    report: It is corrupted, and gives an error when it is loaded. This was not tried on the file itself.
    source: https://github.com/MrinalJain17/Human-Activity-Recognition/blob/0020a8ade6fb56b3e09812e4b26433457465cef2/README.md
