"""What `run` and `stats` share: a frame's levels, with the warnings that need a look at its values."""

from texturegpu.engine.maps import Sweep
from texturegpu.engine.tiles import TiledImage
from texturegpu.image import box_shape
from texturegpu.quantize.fitting import Quantizers
from texturegpu.quantize.warnings import ValueSample, channel_title, scale_hint
from .pipeline import Outcome
from .setup import Setup, Work


class SweepStarter:
    """Make it before the frame's first pass, in which it samples the values."""

    def __init__(self, setup: Setup, work: Work, tiled: TiledImage) -> None:
        self._setup = setup
        self._work = work
        self._tiled = tiled
        self._samples = [ValueSample(box_shape(tiled.area)) for _ in range(tiled.image.channel_count)]
        samples = self._samples  # so that the watcher makes no circle, which would keep the pixels in memory
        tiled.watchers.append(lambda channel, strip: samples[channel].add(strip))

    def start(self, given: Quantizers | None, outcome: Outcome) -> Sweep:
        if not self._tiled.budget:
            self._tiled.finish_watching()  # now, while another thread may be starting the back end
        engine = self._setup.engine_for(self._work)
        outcome.backend = engine.backend.name
        sweep = Sweep(engine, self._tiled, outcome.warnings.append, given, self._work.subject.cells)
        for channel, sample in enumerate(self._samples):
            if sample.has_valid:
                reason = sample.crowding_warning(sweep.quantizers[channel % len(sweep.quantizers)])
            else:
                reason = self._nothing_valid_warning(channel)
            if reason:
                outcome.warnings.append(channel_title(self._tiled.image, channel) + reason)
        return sweep

    def _nothing_valid_warning(self, channel: int) -> str | None:
        subject = self._work.subject
        if self._work.spec.valid_range:
            return f"no pixel is valid under --valid-range, so all is NaN{scale_hint(subject.image, channel)}"
        if subject.mask and subject.mask.is_empty:
            return None
        pixels = "every pixel within --bounds" if subject.cells else "every pixel"
        cause = "nodata or outside the mask" if subject.mask else "nodata"
        return f"{pixels} is {cause}, so all is NaN"
