"""The only place where the selection tests reach below `rareselect.run`."""

import numpy as np

from rareselect.selection import design, gram

ON_DISK = {"compute": {"memory_limit": "1MB"}}
SOME_ON_DISK = {"compute": {"memory_limit": "4MB"}}
MANY_IN_MEMORY = {"compute": {"memory_limit": "40MB"}}


def use_tiles(monkeypatch, columns):
    whole = gram.Grid.of
    monkeypatch.setattr(gram.Grid, "of", lambda count, degree: whole(count, degree, columns))


def count_chunks(monkeypatch):
    """Return two lists, which get an item for each chunk that is built and that goes to disk."""
    built, saved = [], []
    build, save = design.Chunk.of, design.Chunk.save
    monkeypatch.setattr(design.Chunk, "of", lambda *args: built.append(1) or build(*args))
    monkeypatch.setattr(design.Chunk, "save", lambda *args: saved.append(1) or save(*args))
    return built, saved


def kernel_sums(x, v, interactions, tile_columns, powers):
    """Return each candidate's pair of columns of `x`, and its sum from the Gram kernel."""
    grid = gram.Grid.of(x.shape[1] - 1, interactions, tile_columns)
    sums = [gram.gram(x, v, tile, powers)[tile.cells()] for tile in grid.tiles]
    return grid.pairs, np.concatenate(sums)
