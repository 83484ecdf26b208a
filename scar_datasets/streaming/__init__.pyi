from .environments import Environments as Environments, open_cohort as open_cohort
from .order import Order as Order
from .processes import MAX_RANKS as MAX_RANKS, process_group as process_group
from .subjects import check_keys as check_keys
from .threads import MAX_THREADS as MAX_THREADS, map_ahead as map_ahead
