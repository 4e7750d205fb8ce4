from .errors import BackendError as BackendError, InputError as InputError, TextureWarning as TextureWarning
from .io.formats import read_frames as read_frames, read_luma as read_luma, read_volume as read_volume
from .luma import Luma as Luma, to_luma as to_luma
from .maps import Maps as Maps, read_maps as read_maps
from .plan import Plan as Plan, texture_maps as texture_maps
from .regions import region_table as region_table
from .spec import Spec as Spec

__version__: str
