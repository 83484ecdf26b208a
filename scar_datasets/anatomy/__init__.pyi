from .freesurfer import REGIONS as REGIONS
from .regions import Regions as Regions
from .structures import Structures as Structures
