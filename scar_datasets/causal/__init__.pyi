from .paths import edges_among as edges_among
