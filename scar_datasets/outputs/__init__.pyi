from . import markdown as markdown
from .claims import STEPS as STEPS, Claim as Claim, Outputs as Outputs
from .files import (
    append as append,
    atomic as atomic,
    exclusive as exclusive,
    remove_empty_folders as remove_empty_folders,
    sha256 as sha256,
    watcher as watcher,
    write as write,
)
