"""imagecodecs as a decoding plug-in of pydicom, whose own for lossless and 12-bit JPEG is under the GPL."""

from typing import Any

import imagecodecs
import numpy as np
from pydicom import uid


def is_available(syntax: uid.UID) -> bool:
    return True  # an unknown one fails as JPEG 2000


def decode_frame(stream: bytes, runner: Any) -> Any:
    """Return the samples of one frame, and tell pydicom's `DecodeRunner` how they are laid out."""
    syntax = runner.transfer_syntax
    # The decoders write here, so that a damaged stream cannot make them take more.
    room: Any = np.empty(runner.frame_length("pixels"), runner.pixel_dtype).view(np.uint8).data
    runner.set_option("planar_configuration", int(syntax == uid.RLELossless))
    if syntax == uid.RLELossless:
        return imagecodecs.dicomrle_decode(stream, runner.pixel_dtype, out=room)
    if syntax in uid.JPEGLSTransferSyntaxes:
        samples = imagecodecs.jpegls_decode(stream, out=room)
    elif syntax not in uid.JPEGTransferSyntaxes:
        samples = imagecodecs.jpeg2k_decode(stream, out=room)
    elif stream.rfind(b"\xff\xd9") < stream.rfind(b"\xff\xda"):  # libjpeg would fill in the rest with gray
        raise ValueError("its last scan has no end")
    elif runner.samples_per_pixel == 1:
        samples = imagecodecs.jpeg_decode(stream, out=room)
    else:
        stored = "YCbCr" if runner.photometric_interpretation.startswith("YBR") else "RGB"
        samples = imagecodecs.jpeg_decode(stream, colorspace=stored, outcolorspace="RGB", out=room)
        runner.set_option("photometric_interpretation", "RGB")
    if samples.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("the frame is not of the size that the header gives")
    return samples.astype(runner.pixel_dtype, copy=False).tobytes()
