from .files import STAGING as STAGING
from .manifest import MANIFEST as MANIFEST
