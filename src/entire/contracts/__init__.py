"""Economics: markets, menus, their audit, and what a client is paid."""
