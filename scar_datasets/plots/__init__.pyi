from .slices import (
    add_legend as add_legend,
    save as save,
    show as show,
    show_classes as show_classes,
    show_difference as show_difference,
)
