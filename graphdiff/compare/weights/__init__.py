"""How the stored weights of two models differ."""
