"""The widgets from which the dashboard's pages are built."""
