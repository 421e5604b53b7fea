"""Infer how one model's weights become another's, as typed data. Nothing here needs a framework."""
