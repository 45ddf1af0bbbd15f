"""Maps of where a network looks, and checks of them."""
