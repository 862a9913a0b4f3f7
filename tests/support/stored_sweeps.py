"""Sweep directories with synthetic results."""

import radjax as rj
from radjax._sweeps.store import SweepStore

MARKUP = "<script>alert(1)</script> $\\broken{$"
PROVENANCE = {
    "data_sha256": "0",
    "finished": "",
    "seconds": 1,
    "versions": {},
    "explanation": MARKUP,
    "device": {"count": 1, "kind": "cpu", "x64": False},
}


def write_sweep(path, cells, kind="class", plots=(), labels=None):
    """Store cells given as (swept, result[, ablated key]). A string result is an error message."""
    store = SweepStore(path)
    entries = []
    with store.acquire_lock(on_wait=print):
        for index, (swept, result, *ablated) in enumerate(cells):
            entry = {"id": f"{index:024x}", "swept": swept, "ablated": next(iter(ablated), None)}
            entries.append(entry)
            if isinstance(result, str):
                store.write_record(entry | {"status": "failed", "error": result})
            else:
                store.write_record(entry | PROVENANCE | {"status": "done", "result": result})
        store.write_manifest(
            {"config": {kind: "linear"}, "title": MARKUP, "plots": plots, "cells": entries}
            | ({"labels": labels} if labels else {})
        )
    return rj.read_sweep(path)


def build_estimate(value, n=100, **overrides):
    defaults = {
        "exact": True,
        "convention": "mohri",
        "multipliers": "rademacher",
        "delta": 0.05,
        "closed_form": None,
    }
    return (
        {"value": value, "lower": 0.9 * value, "upper": 1.10001 * value, "n": n}
        | defaults
        | overrides
    )


def build_certificate(bound, test_error=0.1, **overrides):
    training_error = test_error / 2
    return {
        "bound": bound,
        "vacuous": bound >= 0.5,
        "theorem": "description length",
        "training_error": training_error,
        "test_error": test_error,
        "guessing_error": 0.5,
        "terms.training error": training_error,
        "terms.description length": bound - training_error,
    } | overrides
