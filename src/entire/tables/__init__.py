"""The one reader for every table that users bring: costs, menus and data."""
