"""Orders a mixed target by its distance from the source, for gradual adaptation."""

import numpy as np
import torch

from adakit.errors import InputError
from adakit.features.feeds import Feed, Subset
from adakit.model.network import Network
from adakit.selection.evidence import observe

_NEIGHBOURS, _SOURCE_IMAGES, _DIMENSIONS = 10, 2000, 64  # enough to join the chains, and quick to search
MOST_ORDERED_IMAGES = 200_000  # their features must fit in memory


def require_orderable(has_source: bool, images: int) -> None:
    if not has_source:
        raise InputError("--stages orders the target by its distance from the source, so it needs --source.")
    if images > MOST_ORDERED_IMAGES:
        raise InputError(f"--stages orders up to {MOST_ORDERED_IMAGES:,} images. Sort them into --via folders instead.")


def nearest_first(network: Network, source: Feed, target: Feed) -> list[int]:
    """Distance is measured along chains of alike images: in a straight line, all far ones are about equally far."""
    from scipy.sparse import csgraph
    from sklearn import decomposition, neighbors

    known = min(len(source), _SOURCE_IMAGES)
    rows = torch.cat([observe(network, feed, count).pooled for feed, count in ((source, known), (target, len(target)))])
    points = decomposition.PCA(min(_DIMENSIONS, *rows.shape), random_state=0).fit_transform(rows.numpy())
    graph = neighbors.kneighbors_graph(points, min(_NEIGHBOURS, len(points) - 1), mode="distance")
    along = csgraph.dijkstra(graph, directed=False, indices=range(known), min_only=True)[known:]
    straight = neighbors.NearestNeighbors(n_neighbors=1).fit(points[:known]).kneighbors(points[known:])[0][:, 0]
    return np.lexsort((straight, along)).tolist()


def split_into_stages(target: Feed, order: list[int], stages: int) -> list[Feed]:
    return [Subset(target, part.tolist()) for part in np.array_split(order, stages)]
