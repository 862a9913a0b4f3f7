"""The risk theorems that apply to a fitted model, and their registry."""
