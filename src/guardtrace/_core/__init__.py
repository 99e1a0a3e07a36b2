"""One evaluation, whatever the kind of check: its data, its files and its span."""
