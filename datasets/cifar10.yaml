title: CIFAR-10
credit: "Krizhevsky: Learning Multiple Layers of Features from Tiny Images, 2009"
terms: Its makers ask that their report be cited.
source: https://www.cs.toronto.edu/~kriz/cifar.html
# The checksum is torchvision's, and was not tried against the host.
files:
  cifar-10-python.tar.gz: md5:c58f30108f718f92721af3b95e74349a
downloads:
  cifar-10-python.tar.gz: {url: "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz", bytes: 170_000_000}
# The classes. Each consecutive pair makes one task of SplitCIFAR-10.
tasks:
  airplane: null
  automobile: null
  bird: null
  cat: null
  deer: null
  dog: null
  frog: null
  horse: null
  ship: null
  truck: null
split: The official split, or the one given by the folders train and test.
