"""What is refused before it is read, or cut. Each lies well above real use."""

SOURCE_SIDE = 8192  # pixels of a video's or an image's longer side: 8K
VIDEO_FRAMES = 2_000_000  # 18 hours at 30 a second
MEMBER_BYTES = 256 * 2**20  # of an archive's member, or an action file
FRAME_SIZE = 512  # of prepared frames
HORIZON = 10_000  # of one forecast by `predict`
HOLD_SECONDS = 2.0  # for which a video's frame is repeated; a longer pause is cut out
GIF_HOLD_SECONDS = 10.0  # longer, since a GIF's writer merges the frames of a scene at rest
