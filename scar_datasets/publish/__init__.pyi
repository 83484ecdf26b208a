from .staging import check_same as check_same
