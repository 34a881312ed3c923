title: RoboNet
credit: "Dasari et al.: RoboNet, Large-Scale Multi-Robot Learning, CoRL 2019"
terms: CC BY 4.0.
source: https://drive.google.com/uc?id=1BkqHzfRkfzgzCfc73NbNnPMK_rg3i1n9
# Both are .tar.gz with the trajectories in hdf5/. The checksums are second-hand, and were not tried
# against the host.
files:
  robonet.tar.gz: sha256:0c41530f318d0e871149acc077c769a3b1740fcc04a8cb759e075415e545ed5e
  robonet_sampler.tar.gz: sha256:33367bb81c85a98630d0610c425d9cb33dc1652be57c98ce0ac239d12168d671
# All of it needs about 52 GB: 39 in the cache, and 13 in --out, of which half is freed at the end. The size of
# the shards is estimated from a few files.
downloads:
  robonet.tar.gz:  # 162,417 trajectories
    url: https://drive.google.com/uc?id=1BkqHzfRkfzgzCfc73NbNnPMK_rg3i1n9
    bytes: 38_868_540_771
    recordings: 4800
  robonet_sampler.tar.gz:  # 700 trajectories
    url: https://drive.google.com/uc?id=1YX2TgT8IKSn9V4wGCwdzbRnS53yicV2P
    bytes: 125_618_217
    recordings: 175
# In training order. With no stride, a trajectory gives one test clip: its first window.
tasks:
  berkeley: null
  google: null
  penn: null
  stanford: null
# With --all-cameras, further views are named NAME#cam1 and so on, and stay on their trajectory's side.
split: >-
  Each lab's first 4,800 trajectories by the SHA-256 of the file name. Every fifth, starting with the
  second, is a test trajectory.
